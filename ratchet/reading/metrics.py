"""Finds named numbers in a step's output, however long it is, in bounded memory."""

import codecs
import difflib
import re
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from itertools import islice

from ratchet.reading.documents import SKIPPED
from ratchet.reading.key_values import KeyValue, pair_pattern
from ratchet.reading.passage import Ambiguous, Passage
from ratchet.reading.printed import VALUE, Reading, Unreadable, literals
from ratchet.text import encoding_of, one_line, plain

__all__ = ["Ambiguous", "MetricReader", "Reading", "Unreadable"]

_BLOCK = 2**21  # output is searched, and forgotten, this much at a time
_TAIL = 2**17  # so much of the end, and around a name's last mention, is understood as tables and JSON
_DOCUMENT = 2**25  # one JSON document is held whole up to this size, without its long lists of numbers
_WINDOW, _OVERLAP = 2**14, 2**12  # only windows that hold a name are decoded
_EDGE = 256  # this near a window's edge a name or number may be cut, so it is left to the next window
_PADDING = b"\n" * 2 * _EDGE
_MOST_OTHERS = 50

_BREAKS = bytes(10 if byte < 32 and byte not in b"\t\r\a\x1b" else byte for byte in range(256))
_UNINDENTED = re.compile(rb"\n\S")
_NUMBERS = re.compile(rb"(?<![-\d.eE+])(?:[-\d.eE+]++,\s*+){8,}+")


class _Search:
    """Remembers the part of the output in which one name last had a value."""

    def __init__(self, name: str, pattern: str | None) -> None:
        self.pattern = pattern
        self.scene: bytearray | None = None
        self._has_pair = False
        self._regex = re.compile(pattern or pair_pattern(name), re.MULTILINE)
        # Colour codes may stand between words, and other scripts may be escaped.
        words = re.findall(r"[A-Za-z0-9_]+", " ".join(literals(pattern)) if pattern else name)
        self._longest_word = max(words, key=len, default="").encode()
        # A progress bar that repeats train_loss a million times need not be decoded in search of loss.
        self._whole_word = re.compile(
            b"" if pattern else b"%s(?<!_%s)(?!_)" % (self._longest_word, self._longest_word)
        )

    def search(self, block: bytearray) -> None:
        """Searches a block from its end, and decodes only the windows that may hold the name."""
        if (mention := block.rfind(self._longest_word)) < 0:
            return
        for end in range(len(block), 0, _OVERLAP - _WINDOW):
            window = block[max(0, end - _WINDOW) : end]
            if (
                self._longest_word in window
                and self._whole_word.search(window)
                and self.last_pair(_passage(window))
            ):
                self.scene, self._has_pair = _around(block, end), True
                return
        if not self._has_pair:
            self.scene = _around(block, mention)  # it may be in a table, or be part of a path

    def mentioned_in(self, text: str) -> bool:
        return self._longest_word.decode().lower() in text.lower()

    def last_pair(self, passage: Passage) -> KeyValue | None:
        text = passage.text
        for match in reversed(list(self._regex.finditer(text))):
            start, end = match.span(1) if self.pattern else (match.end(), match.end("number"))
            if passage.first <= start and end <= passage.last:
                return KeyValue.within(
                    text, start, _captured(text, start, end) if self.pattern else text[start : end + 80]
                )
        return None


class MetricReader:
    """Reads named numbers from output that is fed to it in chunks.

    The first of `names` is the metric: `pattern` and `combine` apply to it, and output that is one bare number
    is its value. Other names are only found near the end of the output.
    """

    def __init__(
        self, names: Collection[str], pattern: str | None = None, combine: str | None = None
    ) -> None:
        self._metric, self._combine = next(iter(names), None), combine
        self._searches = {name: _Search(name, pattern if name == self._metric else None) for name in names}
        self._head: bytearray | None = bytearray()  # held back until it shows the encoding
        self._decoder: codecs.IncrementalDecoder | None = None
        self._block, self._full_at = bytearray(_PADDING), _BLOCK
        self._kept = _BLOCK if combine else _TAIL  # a suite's members may have long logs between them
        self._holds_all_output, self._cut_a_document = True, False

    def feed(self, chunk: bytes) -> None:
        if self._head is None:
            self._append(chunk)
        else:
            self._head += chunk
            if len(self._head) >= len(codecs.BOM_UTF32):
                self._start_decoding()

    def read(self, name: str) -> Reading:
        """Returns the last value printed for the name, or raises Unreadable. Call it after the last `feed`."""
        tail, search = self.tail, self._searches.get(name)
        if search and not search.scene and name != self._metric and not search.mentioned_in(tail.text):
            raise Unreadable(f"the output has no `{name}`")  # without the work of finding tables
        if search is None:
            reading = tail.read(name, tail.pairs.get(name))
        else:
            reading = self._read_in(tail, name, search)
            if not reading and search.scene and not self._is_short:
                reading = self._read_in(_passage(search.scene), name, search)
        if reading:
            return reading
        if search and search.pattern:
            raise Unreadable(one_line(f"nothing in the output matches `metric.pattern`, {search.pattern}"))
        if name == self._metric and self._is_short and _is_bare_number(bare := tail.text.strip()):
            return KeyValue(bare, 0, bare).read(name)
        raise Unreadable(_explain_missing(name, self.names()))

    def names(self, *, weak: bool = True) -> list[str]:
        """Lists the names and paths near the end of the output, the latest last."""
        fields = (
            each for each in self.tail.fields.all if not each.summary and not each.path[-1][0].isdigit()
        )
        places = {field.name: field.span[1] for field in fields if weak or not field.weak}
        places |= {name: pair.at for name, pair in self.tail.pairs.items()}
        places |= {
            name: at for each in self.tail.labelled.values() if len(each) > 1 for name, at in each.items()
        }
        return sorted(places, key=places.__getitem__)

    def others(self) -> dict[str, float]:
        """Returns the numbers near the end of the output whose names were not asked for."""
        numbers: dict[str, float] = {}
        for name in islice(reversed(self.names(weak=False)), 10 * _MOST_OTHERS):
            # Beside a suite, the paths are its members again and their dozens of statistics.
            wanted = name not in self._searches and not (self._combine and "." in name)
            if wanted and len(numbers) < _MOST_OTHERS:
                with suppress(Unreadable):
                    numbers[name] = self.read(name).value
        return dict(reversed(numbers.items()))

    @cached_property
    def tail(self) -> Passage:
        """Ends the searches, and returns the end of the output."""
        self._start_decoding()
        self._block += _PADDING
        for search in self._searches.values():
            search.search(self._block)
        return _passage(self._block[_start_of_document(self._block, len(self._block) - self._kept) :])

    @property
    def _is_short(self) -> bool:
        return self._holds_all_output and len(self._block) <= _TAIL

    def _read_in(self, passage: Passage, name: str, search: _Search) -> Reading | None:
        if name == self._metric and self._combine:
            return passage.read_suite(name, self._combine)
        pair = search.last_pair(passage)
        if search.pattern:
            return passage.read_captured(name, pair) if pair else None
        if self._cut_a_document and passage.text.count(f'"{name}"') > 1:
            raise Unreadable(
                f"`{name}` is repeated in JSON of over {_DOCUMENT // 2**20} MB, which is too long to tell which "
                "is meant; write a shorter summary"
            )
        return passage.read(name, pair)

    def _start_decoding(self) -> None:
        if self._head is not None:
            head, self._head = bytes(self._head), None
            if (encoding := encoding_of(head)) != "utf-8":  # which is searched as it comes
                self._decoder = codecs.getincrementaldecoder(encoding)("replace")
            head = self._decoder.decode(head).encode() if self._decoder else head
            self._block += head.removeprefix(codecs.BOM_UTF8)
            self._make_room()

    def _append(self, chunk: bytes) -> None:
        self._block += self._decoder.decode(chunk).encode() if self._decoder else chunk
        self._make_room()

    def _make_room(self) -> None:
        """Searches a full block, and forgets all but its end and any document that is still open there."""
        if len(self._block) < self._full_at:
            return
        for search in self._searches.values():
            search.search(self._block)
        cut = max(0, len(self._block) - self._kept)
        start = _start_of_document(self._block, cut)
        self._block, self._holds_all_output = self._block[start:], False
        if start < cut:
            self._block = bytearray(_NUMBERS.sub(_shortened, self._block))
        if len(self._block) > _DOCUMENT:
            self._block, self._cut_a_document = self._block[-_TAIL:], True
        self._full_at = max(_BLOCK, 2 * len(self._block))


def _shortened(numbers: re.Match[bytes]) -> bytes:
    return f"{SKIPPED},".encode() if numbers[0].count(b",") > 1000 else numbers[0]


def _start_of_document(block: bytearray, at: int) -> int:
    """Moves a position back to just before the JSON document that it is in, if it is in one."""
    at = max(at, 0)
    start = max(block.rfind(b"\n{", 0, at + 1), block.rfind(b"\n[", 0, at + 1))
    opens = start >= 0 and re.match(rb'\n[\[\s]*\{\s*"', block[start : start + 200])
    return max(0, start - 2 * _EDGE) if opens and not _UNINDENTED.search(block, start + 1, at) else at


def _around(block: bytearray, at: int) -> bytearray:
    """Returns the output around a position, with the whole of any JSON document at its ends."""
    end = at + _TAIL
    if _start_of_document(block, end) < end:
        closing = _UNINDENTED.search(block, end)
        end = closing.end() + 2 * _EDGE if closing else len(block)
    return block[_start_of_document(block, at - _TAIL) : end]


def _passage(data: bytearray) -> Passage:
    text = _text(data)
    return Passage(text, len(_text(data[:_EDGE])), len(text) - len(_text(data[-_EDGE:])))


def _text(data: bytearray) -> str:
    text = data.translate(_BREAKS).decode("utf-8", "replace").replace("\ufeff", "")
    # Most output has nothing for `plain` to drop, and it is by far the slowest part.
    return plain(text) if "\x1b" in text or "\r" in text else text


def _captured(text: str, start: int, end: int) -> str:
    """Returns a pattern's group, with any unit or exponent that follows it directly."""
    beyond = re.match(r"[eE][-+]?\d+ ?[^\W\d]*| ?(?:%|[^\W\d]+(?:/[a-z]+)?(?![\w:=]))|", text[end : end + 40])
    return text[start:end].strip() + (beyond[0] if beyond else "")


def _is_bare_number(text: str) -> bool:
    return re.fullmatch(rf"{VALUE}[.\"')\]]* ?(?:%|[^\W\d]{{1,3}})?", text) is not None


def _explain_missing(name: str, printed: list[str]) -> str:
    near = [other for other in printed if name.lower() in other.lower()][-3:]
    near = near or difflib.get_close_matches(name, printed[-500:]) or printed[-3:]
    hint = f"it has {', '.join(near)}" if near else "print one, or set `metric.pattern` or `metric.file`"
    return one_line(f"the output has no `{name}: <number>`; {hint}")
