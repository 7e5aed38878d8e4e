"""Naive Bayes over the words of a sentence."""

import math
from collections import Counter, defaultdict

SMOOTHING = 3.0  # tune: 0.01..10
PRIOR_WEIGHT = 1.0  # tune: 0.1..2
LETTERS = 4  # tune: 2..20


def words(sentence):
    return [word[:LETTERS] for word in sentence.split()]


def classify(training, sentences):
    """`training` is a list of (sentence, package). Returns a package for each of `sentences`."""
    counts, sizes = defaultdict(Counter), Counter(package for _, package in training)
    for sentence, package in training:
        counts[package].update(words(sentence))
    vocabulary = set().union(*counts.values())
    totals = {package: own.total() + SMOOTHING * len(vocabulary) for package, own in counts.items()}

    def best(known):
        def score(package):
            fit = sum(math.log((counts[package][word] + SMOOTHING) / totals[package]) for word in known)
            return fit + PRIOR_WEIGHT * math.log(sizes[package])

        return max(sizes, key=score)

    return [best([word for word in words(sentence) if word in vocabulary]) for sentence in sentences]
