"""Finds values that are printed as `name: value` or `name=value`."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ratchet.reading.fields import PROGRESS
from ratchet.reading.printed import VALUE, Reading, parse
from ratchet.reading.units import KNOWN_UNIT
from ratchet.text import one_line

_NOT_BEFORE = (r"\w", r"\w[./@-]", r"\s--")  # best_loss, train/loss and --loss are not loss
_ANY_PAIR = re.compile(
    r"""(?:(?P<quote>["'])(?P<key>[^\W\d][^"'\n]{0,79})(?P=quote) ?:\s{0,80}"""
    rf"|(?<![\w/@-])(?P<word>[^\W\d][\w./@-]{{0,79}}+)[ \t]{{0,80}}+(?P<sign>=|:[ \t])[ \t]{{0,80}})(?={VALUE})"
)
_WORDS_BEFORE = re.compile(
    rf"(?:\d ?(?:{KNOWN_UNIT}|\w*/\w+) |(?<![\w/.-])(?![A-Z]{{2,}} )(?=[^\W\d_]))((?:[^\W\d_]++ )*)\Z"
)
# A line that says whose value it gives, as `parse mean: 2` does. A log's level or a moment of training is nobody.
_LEVEL = r"\W?(?i:info|debug|warn(?:ing)?|error|trace|notice|metric)\b"
_MOMENT = r"(?i:step|epoch|ep|iter|iteration|it|round|generation|episode|batch)[\W_]?\d"
_WORD = r"[^\W\d][\w./@-]{0,79}+"
_LABELLED = re.compile(
    rf"(?m)^[ \t]*+(?:{_LEVEL}\W? ++(?=\w++ ))?(?!{_LEVEL}|\W?{_MOMENT})"
    r"(?P<label>(?i:size|length|threads) \d++|\[?[^\W\d](?:[\w./\[\]-]|::){0,79}+:?(?: [^\W\d_]++){0,2}?"
    rf"(?: \((?!{_MOMENT})[^\W\d]++(?:=\w++)?\):?| -)?) ++"
    rf"(?P<pairs>{_WORD}[ \t]{{0,80}}+[:=][ \t]{{0,80}}(?={VALUE}).{{0,2000}})"
)
_OWN_WORD = re.compile(rf" (?!(?:{KNOWN_UNIT}) $)[^\W\d_]+ $")  # as `cpu` is in `time: 1 cpu time: 5`
_PAIR_IN_LINE = re.compile(rf"(?<![\w./@-])(?P<word>{_WORD})[ \t]{{0,80}}+[:=][ \t]{{0,80}}(?={VALUE})")
_LONGEST_NAME = 3  # in words; more make a sentence
_PROGRESS_BAR = re.compile(r"it/s|s/it|%\||\bETA\b|━━|\[=*>?\.*\]")


@dataclass(frozen=True, slots=True)
class KeyValue:
    """Holds the text from a value on, and where it stands."""

    text: str
    at: int
    line: str

    @classmethod
    def within(cls, output: str, start: int, text: str) -> "KeyValue":
        before = output[max(0, start - 160) : start].rpartition("\n")[2]
        return cls(text, start, before + output[start : start + 80].partition("\n")[0])

    @property
    def in_progress_bar(self) -> bool:
        return _PROGRESS_BAR.search(self.line) is not None

    def read(self, name: str) -> Reading:
        return replace(parse(name, self.text), source=f"`{one_line(self.line, 240)}`")


def pair_pattern(name: str) -> str:
    """Makes a regular expression for `name: ` or `name=` that ends where the value begins.

    The name comes first in it because `re` finds a literal start quickly.
    """
    forms = []
    for spelling in dict.fromkeys((name, json.dumps(name)[1:-1], name.replace("/", r"\/"))):
        key = re.escape(spelling)
        alone = "".join(f"(?<!{before}{key})" for before in _NOT_BEFORE)
        forms.append(
            rf"""{key}(?:{alone}[ \t]{{0,200}}+[:=][ \t]{{0,200}}|(?<=["']{key})["'] ?:\s{{0,200}})"""
        )
    return f"(?:{'|'.join(forms)})(?={VALUE})"


def all_pairs(text: str, start: int = 0) -> Iterator[tuple[str, KeyValue]]:
    """Yields every name with its value, in order. `vocabulary size: 27` has a name of two words, and a
    sentence that ends in a number has none.
    """
    for match in _ANY_PAIR.finditer(text, start):
        name = match["key"] or match["word"]
        if match["word"] and match["sign"] != "=" and name.isalpha() and text[match.start() - 1] == " ":
            before = _WORDS_BEFORE.search(text[max(0, match.start() - 80) : match.start()])
            name = (before[1] if before else "") + name
            if len(name.split()) > _LONGEST_NAME:
                continue
        yield name, KeyValue.within(text, match.end(), text[match.end() : match.end("number") + 80])


def labelled_pairs(text: str) -> dict[str, dict[str, int]]:
    """Gives, for a word such as `mean`, names such as `parse mean`, each with where its last value begins.

    A sentence may end in such a word too. So beyond a line's first value after a short label, only lines of one
    shape count, and none that tell of a step or an epoch.
    """
    lines = [
        (match["label"], list(_PAIR_IN_LINE.finditer(text, *match.span("pairs"))))
        for match in _LABELLED.finditer(text)
        if not KeyValue.within(text, match.start("pairs"), "").in_progress_bar
    ]
    labels: dict[tuple[object, ...], set[str]] = {}
    for label, pairs in lines:
        labels.setdefault(_shape(label, pairs), set()).add(label)
    found: dict[str, dict[str, int]] = {}
    for label, pairs in lines:
        is_row = len(labels[_shape(label, pairs)]) > 1 and not any(
            PROGRESS.fullmatch(it["word"]) for it in pairs
        )
        for pair in pairs if is_row else pairs[: label.count(" ") < 2]:
            if pair is pairs[0] or not _OWN_WORD.search(text[max(0, pair.start() - 40) : pair.start()]):
                found.setdefault(pair["word"], {})[f"{label} {pair['word']}"] = pair.end()
    return found


def _shape(label: str, pairs: list[re.Match[str]]) -> tuple[object, ...]:
    return label.count(" "), *(pair["word"] for pair in pairs)
