"""The one test: paired differences and an allowance go in, and better, not better or go on comes out.

A difference is the gain that one pair of measurements shows. The test is Student's, made after every pair.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from ratchet.judge.noise import Noise, critical_t, finite, mean, standard_deviation, tail_probability

FULL_DF = 8  # until the differences have this many degrees of freedom, the run's noise makes up the rest
# The test gives up when its chance of still passing is under this, divided by the root of the allowance.
GIVE_UP = 0.2


class Answer(Enum):
    BETTER = auto()
    NOT_BETTER = auto()  # or not by enough for the allowance to show it
    GO_ON = auto()


@dataclass(frozen=True)
class Question:
    """Is the true gain above `bar`?"""

    p: float  # it is, once luck alone would give as much less often than this
    allowance: int  # the most pairs that the answer may take
    least: int = 1  # before this many pairs, only a gross loss ends the test
    bar: float = 0.0


@dataclass(frozen=True)
class Finding:
    """The answer so far, and the estimate behind it."""

    answer: Answer
    gain: float
    error: float  # the standard error of `gain`
    lead: float  # by how many standard errors the gain is above the bar
    pairs: int

    @property
    def better(self) -> bool:
        return self.answer is Answer.BETTER


def decide(differences: Sequence[float], noise: Noise, question: Question, floor: float = 0.0) -> Finding:
    """Answer the question from at least one difference.

    `noise` is what the run has seen of one difference. `floor` is an error that all the differences share, and that
    no number of them removes.
    """
    count, gain, allowance = len(differences), mean(differences), question.allowance
    sd, df = _scatter(differences, noise)
    error, margin = finite(math.hypot(sd / math.sqrt(count), floor)), finite(gain - question.bar)
    lead = margin / error if error else math.inf if margin > 0 else -math.inf
    if df and count >= question.least and tail_probability(lead, df) < question.p:
        answer = Answer.BETTER
    elif count >= allowance:
        answer = Answer.NOT_BETTER
    else:
        could_move = sd * math.sqrt(1 / count - 1 / allowance)
        shortfall = _gain_needed(sd, df, question, floor) - margin
        hope = tail_probability(shortfall / could_move, df) if could_move else float(shortfall < 0)
        too_little = question.p if count < question.least else GIVE_UP / math.sqrt(allowance)
        answer = Answer.NOT_BETTER if df and hope < too_little else Answer.GO_ON
    return Finding(answer, gain, error, lead, count)


def smallest_gain(noise: Noise, question: Question, floor: float = 0.0) -> float:
    """Return the gain that the whole allowance proves half of the time."""
    return _gain_needed(noise.sd, min(noise.df, FULL_DF), question, floor)


def _gain_needed(sd: float, df: int, question: Question, floor: float) -> float:
    error = math.hypot(sd / math.sqrt(question.allowance), floor)
    return finite(critical_t(question.p, max(df, question.allowance - 1, 1)) * error)


def _scatter(differences: Sequence[float], noise: Noise) -> tuple[float, int]:
    """Return the standard deviation of one difference, and its degrees of freedom.

    A few differences can show that two versions are noisier than the run, but only many that they are quieter.
    """
    own, sd = len(differences) - 1, standard_deviation(differences)
    borrowed = 0 if noise.exact and sd else max(0, min(noise.df, FULL_DF - own))
    df = own + borrowed
    pooled = math.hypot(sd * math.sqrt(own / df), noise.sd * math.sqrt(borrowed / df)) if df else 0.0
    return finite(max(sd, pooled)), df
