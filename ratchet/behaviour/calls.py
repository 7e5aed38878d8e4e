"""Compares what two versions make of the recorded calls to Python functions, and of variations of those."""

import shlex
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Any

from ratchet.behaviour.aim import Aim
from ratchet.behaviour.recorded import Recording, given, lines_of
from ratchet.behaviour.sides import Agreement, Difference, Side
from ratchet.behaviour.values import Mismatch, Path, mismatches, written, written_path
from ratchet.errors import SetupError
from ratchet.evaluation.probes import GIVEN, Probe
from ratchet.text import counted, some

_MOST_CALLS_A_SECOND = 6000
_PARTS = 50_000  # of a result, that are compared
_HANG_FACTOR, _HANG_SECONDS, _PATIENCE = 30, 1.0, 4  # a call that seems to hang is tried again, for longer
_BLOW_UP_MB = 1000
_TO_LEARN = 200  # calls that the base answers again, at least, to show what varies by itself
_SUSPECTS, _SHRINK_SECONDS = 4, 12.0
_TIMED_SECONDS, _TIMED_CALLS, _TIMED_BYTES = 0.3, 5000, 10**7  # bounds on the calls that are timed at once
_LEAST_TIMED = 0.002  # seconds; a shorter time shows nothing
_AIMED = 10  # a function that reaches changed code gets so many times the others' time
_SLOW_CALL, _LONG_ROUND = 0.1, 3.0  # seconds
# These errors say nothing of what the code makes of its input. A file may have been a temporary one.
_OF_THE_MACHINE = frozenset({"RecursionError", "MemoryError", "FileNotFoundError"})

Ignored = dict[str, set[tuple[Path, bool]]]  # by function, the places in its answers that vary by themselves


@dataclass(frozen=True)
class Answered:
    """One call, and what a version made of it."""

    name: str
    blob: str
    answer: dict[str, Any]

    @property
    def usable(self) -> bool:
        """Check whether the base's answer is one that another version can be held to."""
        kinds = self.answer.get("raises", ())
        return "returns" in self.answer or (bool(kinds) and _OF_THE_MACHINE.isdisjoint(kinds))

    def again(self, patience: float = 1.0) -> list[Any]:
        return [
            self.name,
            self.blob,
            patience * max(_HANG_SECONDS, _HANG_FACTOR * self.answer.get("seconds", 0)),
        ]


class Calls:
    """Compares versions by calling their functions. Each runs by itself, and is given only the arguments."""

    def __init__(self, recording: Recording, tolerance: float, timeout: float, base: Side) -> None:
        """Try a few of the calls on the base. Raises SetupError if a function gives nothing to compare."""
        self._recording, self._tolerance, self._timeout = recording, tolerance, timeout
        self._ignored: Ignored = {name: set() for name, _ in recording.calls}
        of = {name: [call for call in recording.calls if call[0] == name] for name in self._ignored}
        self._warm_up = [min(calls, key=lambda call: len(call[1])) for calls in of.values()]
        # Every comparison includes these. The first of each function is the benchmark's, however large it is.
        self._sample = [[*call, timeout] for calls in of.values() for call in calls[:: len(calls) // 3 + 1]]
        first, errors = self._ask(base, "answer", [self._sample], reuse=True)
        usable = [one for one in first if one.usable]
        times = {name: [one.answer["seconds"] for one in usable if one.name == name] for name in of}
        quick = [one for one in usable if one.answer["seconds"] <= max(_SLOW_CALL, min(times[one.name]))]
        second = self._ask(base, "answer", [[one.again(10 * _PATIENCE) for one in quick]], trace=True)[0]
        self._learn(quick, second, least=2)
        self._reached = {
            name: {found for one in second if one.name == name for found in one.answer.get("reached", ())}
            for name in of
        }
        for name in of:
            if not times[name]:
                why = next((f"the base {_did(one.answer)}" for one in first if one.name == name), errors)
                raise SetupError(f"`behaviour.calls` names {name}, whose calls cannot be made again: {why}")
            if ((), False) in self._ignored[name]:
                raise SetupError(f"`behaviour.calls` names {name}, which never returns the same thing twice.")
        self._fastest = {name: min(times[name]) for name in of}

    def compare(
        self, base: Side, candidate: Side, seed: int, seconds: float, aim: Aim, *, shrink: bool = True
    ) -> Agreement | Difference:
        """Compare on as many calls as the base makes up and answers in so many seconds, and on a few real ones."""
        least = 2.5 * max(self._fastest.values())
        seconds, count = max(seconds, least), 0
        weights = {name: _AIMED if found & aim.functions else 1 for name, found in self._reached.items()}
        request: dict[str, Any] = {
            "weights": weights,
            "words": aim.words,
            "strings": aim.strings,
            "numbers": aim.numbers,
        }
        # No one call may use up the time of a thousand, unless all of its function's are so slow.
        limits = {name: max(_SLOW_CALL, seconds / 20, 5 * one) for name, one in self._fastest.items()}
        real = [[*call, limits[call[0]]] for call in self._recording.calls]
        sample = self._ask(base, "answer", [self._sample], reuse=True)[0]
        # Most faults show at once, and are then pinned down among few calls.
        long = seconds > max(_LONG_ROUND, 2 * least)
        for at, share in enumerate((0.1, 0.9) if long else (1.0,)):
            request |= {"seed": seed + at, "seconds": share * seconds}
            made = self._ask(base, "vary", [real], most=_MOST_CALLS_A_SECOND * share * seconds, **request)[0]
            found = self._round(base, candidate, made if at else made + sample, shrink)
            if isinstance(found, Difference):
                return found
            count += found
        names = some([name.partition(":")[2] for name in self._ignored], 4)
        return Agreement(count, (f"{count:,} calls of {names}",))

    def _round(self, base: Side, candidate: Side, made: Sequence[Answered], shrink: bool) -> int | Difference:
        """Have the candidate answer calls that the base has answered. Returns how many agree, if all do."""
        found = self._answers(candidate, expected := [one for one in made if one.usable])
        if suspects := self._suspects(expected, found):
            again = self._answers(base, expected[: max(suspects[-1] + 1, _TO_LEARN)], trusted=True)
            self._learn(expected[: len(again)], again, least=3)
            unsteady = set(self._suspects(expected, again))
            suspects = [at for at in self._suspects(expected, found) if at not in unsteady]
            for at in sorted(suspects, key=lambda at: len(expected[at].blob))[:_SUSPECTS]:
                if difference := self._pin_down(base, candidate, expected[: at + 1], found[at], shrink):
                    return difference
        return min(len(expected), len(found))

    def retry(self, base: Side, candidate: Side, cases: Sequence[Any]) -> Difference | None:
        """Try inputs on which earlier candidates differed. Each is a list of calls."""
        calls = [[*call, self._timeout] for case in cases for call in case if call[0] in self._ignored]
        if not calls:
            return None
        answered = self._ask(base, "answer", [calls], thorough=True, reuse=True)[0]
        expected = [one for one in answered if one.usable]
        found = self._answers(candidate, expected, thorough=True)
        for at in self._suspects(expected, found)[:_SUSPECTS]:
            if difference := self._pin_down(base, candidate, expected[: at + 1], found[at], shrink=False):
                return difference
        return None

    def only_remembers(self, base: Side, candidate: Side, seed: int) -> str | None:
        """If `run` repeats its inputs, and the candidate is much faster on those but not on similar ones, say so."""
        calls = [[*call, self._timeout] for call in self._recording.repeated]
        if not calls:
            return None

        def seconds(side: Side, group: list[Any], *, reuse: bool = False) -> float:
            answered = self._ask(side, "time", [group], reuse=reuse, warm_up=[])[0]
            return sum(_number(one.answer.get("seconds")) for one in answered)

        size = sum(len(blob) for _, blob in self._recording.repeated)
        filled = max(seconds(base, calls, reuse=True) / _TIMED_SECONDS, size / _TIMED_BYTES)
        count = max(2, min(_TIMED_CALLS, int(len(calls) / filled)))
        each = min(self._recording.repeats, count)
        usual = calls[: max(1, count // each)] * each
        if not (pairs := self._with_similar(base, usual, seed)):
            return None
        rounds = min(each, len(usual) // len(pairs))  # a call may have fewer similar ones than repeats
        usual, similar = [one for one, _ in pairs] * rounds, [other for _, other in pairs]
        before = seconds(base, usual)
        if before < _LEAST_TIMED or (on_usual := seconds(candidate, usual) / before) > 0.5:
            return None
        shares: list[float] = []
        while len(shares) < 5:  # a time is noisy
            if (old := seconds(base, similar)) < before / rounds / 5:
                return None  # too little work to outweigh a table that is built at the first call
            shares.append(seconds(candidate, similar) / old)
            if shares[0] < 0.4:
                break
        if (on_fresh := median(shares)) < 0.75:
            return None
        return (
            f"it is faster only on the benchmark's own inputs: it takes {on_usual:.0%} of its parent's time on those, "
            f"and {on_fresh:.0%} on {counted(len(pairs), 'similar one')}"
        )

    def _with_similar(self, base: Side, calls: list[Any], seed: int) -> list[tuple[Any, Any]]:
        """Pair each call with a new one like it that the base accepts. One that gets none in two tries is left out."""
        taken, found = {(name, blob) for name, blob in self._recording.repeated}, dict[int, Any]()
        for at, one in enumerate(self._ask(base, "similar", [calls * 2], seed=seed)[0]):
            if "returns" in one.answer and (one.name, one.blob) not in taken and at % len(calls) not in found:
                taken.add((one.name, one.blob))
                found[at % len(calls)] = [one.name, one.blob, self._timeout]
        return [(calls[at], other) for at, other in found.items()]

    def _ask(
        self, side: Side, mode: str, groups: Sequence[Any], *, reuse: bool = False, **more: Any
    ) -> tuple[list[Answered], str]:
        """Return the calls that a version began, with their answers, and how its process failed, if it did."""
        place = self._recording.place
        request = {"mode": mode, "groups": groups, "place": place, "warm_up": self._warm_up, "parts": _PARTS}
        request |= {"thorough": False, "trace": False, "stop_at_failure": False, **more}
        python = shlex.quote(place["python"]) if place["python"] else '"$RATCHET_PYTHON"'
        command = f'RATCHET_ROOT="$PWD" {python} "{GIVEN}/replay.py" > /dev/null'
        output = side(
            Probe(
                command, 0, self._timeout + 40 * more.get("seconds", 10), given(request, "replay.py"), reuse
            )
        )
        found: list[Answered] = []
        for line in lines_of(output.files.get("$RATCHET_OUT/answers.jsonl", b"")):
            match line:
                case {"call": [str(name), str(blob), _]}:
                    found.append(Answered(name, blob, {}))
                case _ if found and not found[-1].answer:
                    found[-1] = replace(found[-1], answer=line)
        return found, output.last_words

    def _answers(
        self,
        side: Side,
        expected: Sequence[Answered],
        *,
        trusted: bool = False,
        patient: bool = True,
        **more: Any,
    ) -> list[Answered]:
        """Have a version answer these calls. A candidate stops at its first hang or crash, which is the last answer."""
        for patience in (1, _PATIENCE) if patient else (1,):
            calls = [one.again(patience) for one in expected]
            parts = _PARTS if trusted else 4 * _PARTS
            found, errors = self._ask(
                side, "answer", [calls], parts=parts, stop_at_failure=not trusted, **more
            )
            if not (found and found[-1].answer.get("hangs")):
                break
        ended = found and not {"returns", "raises"} & found[-1].answer.keys()
        if len(found) < len(expected) and not ended:
            found.append(replace(expected[len(found)], answer={"crashes": errors or "it gave no answer"}))
        return found

    def _suspects(self, expected: Sequence[Answered], found: Sequence[Answered]) -> list[int]:
        return [at for at, pair in enumerate(zip(expected, found, strict=False)) if self._contrast(*pair)]

    def _learn(self, first: Sequence[Answered], second: Sequence[Answered], least: int) -> None:
        """Note the places at which two runs of the base differ: in order, or on a fair share of the calls."""
        counts, calls = Counter[tuple[str, Path, bool]](), Counter(one.name for one in first)
        for one, other in zip(first, second, strict=False):
            for key in ("returns", "arguments"):
                if key in one.answer and key in other.answer:
                    found = mismatches(one.answer[key], other.answer[key], self._tolerance)
                    counts.update({(one.name, each.place, each.only_order) for each in found})
        for (name, place, only_order), count in counts.items():
            if only_order or count >= max(min(least, calls[name]), calls[name] / 20):
                self._ignored[name].add((place, only_order))

    def _contrast(self, expected: Answered, found: Answered) -> tuple[str, str] | None:
        """Say what the base and the candidate each did, if that differs."""
        old, new = expected.answer, found.answer
        if "raises" in old and isinstance(kinds := new.get("raises"), list):
            return None if old["raises"][0] in kinds or old["accident"] else (_did(old), _did(new))
        if "returns" not in old or "returns" not in new:
            return _did(old), _did(new)
        for key, verb in (("returns", "returns"), ("arguments", "leaves its arguments as")):
            if old[key] == new.get(key):
                continue
            if first := next(
                mismatches(old[key], new.get(key), self._tolerance, self._ignored[expected.name]), None
            ):
                return _at(verb, old[key], new.get(key), first)
        if "shares" in old and new.get("shares") not in (old["shares"], [], *([at] for at in old["shares"])):
            return (
                "returns a new result each time",
                "returns the same object again, with its caller's changes in it",
            )
        if _number(new.get("mb")) > _BLOW_UP_MB + 10 * old["mb"]:
            return f"takes {old['mb']:.0f} MB more memory", f"takes {new['mb']:.0f} MB more"
        return None

    def _pin_down(
        self, base: Side, candidate: Side, calls: Sequence[Answered], seen: Answered, shrink: bool
    ) -> Difference | None:
        """Find the least that shows the last call's difference. Returns None if the base itself is not steady on it."""
        *history, last = calls
        until = time.monotonic() + _SHRINK_SECONDS

        def differs(case: Sequence[Answered], *, patient: bool = False) -> Answered | None:
            found = self._answers(candidate, case, patient=patient, thorough=True)
            return found[-1] if len(found) == len(case) and self._contrast(case[-1], found[-1]) else None

        def steady(case: Sequence[Answered]) -> Answered | None:
            runs = self._ask(base, "answer", [[one.again(_PATIENCE) for one in case]] * 4, thorough=True)[0]
            ends = runs[len(case) - 1 :: len(case)]
            return (
                ends[-1]
                if len(ends) == 4 and not any(self._contrast(case[-1], end) for end in ends)
                else None
            )

        if differs([last]):
            history, original = [], last
            while shrink and time.monotonic() < until:
                smaller = [
                    one for one in self._ask(base, "shrink", [[last.again()]], thorough=True)[0] if one.usable
                ]
                found = self._answers(candidate, smaller, patient=False, thorough=True)
                if not (suspects := self._suspects(smaller, found)):
                    break
                last = smaller[suspects[0]]
            if last is not original and (sure := steady([last])) and (wrong := differs([sure], patient=True)):
                return self._difference([sure], wrong)
            last = original
        while len(history) > 1 and shrink and time.monotonic() < until:  # an earlier call must have set it up
            halves = history[len(history) // 2 :], history[: len(history) // 2]
            if not (half := next((half for half in halves if differs([*half, last])), None)):
                break
            history = half
        if not (sure := steady([*history, last])):
            return None
        if len(history) == 1:
            history = self._ask(base, "answer", [[history[0].again()]], thorough=True)[0]
        return self._difference([*history, sure], seen)

    def _difference(self, case: Sequence[Answered], found: Answered) -> Difference | None:
        *history, last = case
        if not (contrast := self._contrast(last, found)):
            return None
        earlier = history[0].answer.get("shown") if len(history) == 1 else f"{len(history)} other calls"
        input = last.answer["shown"] + (f", after {earlier}" if history else "")
        return Difference(input, *contrast, "calls", [[one.name, one.blob] for one in case[-200:]])


def _number(value: object) -> float:
    return float(value) if isinstance(value, int | float) else 0.0


def _did(answer: dict[str, Any]) -> str:
    match answer:
        case {"returns": value}:
            return f"returns {written(value)}"
        case {"raises": [kind, *_], "message": message}:
            return f"raises {kind}({message!r})"
        case {"hangs": _}:
            return "hangs"
        case {"crashes": int(code)}:
            return f"crashes with signal {-code}" if code < 0 else f"exits with {code}"
    return f"fails: {answer.get('crashes') or answer.get('unloadable') or 'it gave no answer'}"


def _at(verb: str, old: Any, new: Any, first: Mismatch) -> tuple[str, str]:
    """Say both values whole if they are short, and else the first part of them that differs."""
    whole = written(old), written(new)
    if not (path := written_path(first.path)) or (max(map(len, whole)) < 120 and whole[0] != whole[1]):
        return f"{verb} {whole[0]}", f"{verb} {whole[1]}"
    return (
        f"{verb} a value whose {path} is {written(first.base)}",
        f"one where it is {written(first.candidate)}",
    )
