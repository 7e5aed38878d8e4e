"""Compares what a command, `run` or the observer, does with two versions on the same seed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ratchet.behaviour.printed import Contrast, Expected
from ratchet.behaviour.sides import Agreement, Difference, Side
from ratchet.config import Settings
from ratchet.errors import SetupError
from ratchet.evaluation.probes import Output, Probe
from ratchet.text import counted

_HANG_FACTOR, _HANG_SECONDS, _PATIENCE = 5, 3.0, 3  # a command that seems to hang is tried again, for longer
_BLOW_UP_MB, _SEEDS = 1000, 4
_MORE_RUNS = 2  # of the base, if two of them were not alike, before a difference is believed
_PRINTED = ""  # stands for standard output among the names of files


@dataclass
class Command:
    """Compares versions by one command. The candidate runs by itself, and never sees the base's output."""

    kind: str  # "run" or "observe"
    command: str
    settings: Settings
    size: int = 0  # the lines that are left to compare, once `learn` has run

    def learn(self, base: Side, seed: int) -> None:
        """Run the base twice, to see how much is left to compare. Raises SetupError if an observer is of no use."""
        for other in range(seed, seed + _SEEDS):  # `run` may fail on a seed now and then
            runs = [self._run(base, other, reuse=True), self._run(base, other)]
            if not (failed := next((run for run in runs if run.failure), None)):
                break
            if self.kind == "observe":
                raise SetupError(
                    f"`behaviour.observe` fails on the base: it {failed.failure}.\n{failed.errors}".strip()
                )
        else:
            return
        self.size = sum(expected.size for expected in self._expected(runs).values())
        if self.kind == "observe" and not self.size:
            said = runs[0].printed.strip() or runs[0].files
            raise SetupError(
                f"`behaviour.observe` {'never says the same thing twice' if said else 'prints and writes nothing'}. "
                "It must print results that depend on RATCHET_SEED and the code alone, on standard output."
            )

    def compare(
        self, base: Side, candidate: Side, seeds: Sequence[int], seconds: float
    ) -> Agreement | Difference:
        """Compare on one seed after another, until the base has taken so many seconds, or repeats itself."""
        seen: list[Output] = []
        for seed in seeds:
            runs = [self._run(base, seed, reuse=True)]
            if runs[0].failure:
                continue
            if seen and not self._contrast([seen[-1]], runs[0]):
                break  # it ignores the seed
            if difference := self._difference(base, candidate, seed, runs):
                return difference
            seen.append(runs[0])
            if (seconds := seconds - runs[0].seconds) < runs[0].seconds:
                break
        part = (
            f"the output of `{self.kind}` on {counted(len(seen), 'seed')}, {counted(self.size, 'line')} each"
        )
        return (
            Agreement(len(seen), (part.removesuffix(" each") if len(seen) == 1 else part,))
            if seen
            else Agreement()
        )

    def _run(self, side: Side, seed: int, timeout: float | None = None, *, reuse: bool = False) -> Output:
        command = f"export PYTHONUNBUFFERED=1\n{self.command}" if self.kind == "observe" else self.command
        return side(Probe(command, seed, timeout or self.settings.evaluate.timeout, reuse=reuse))

    def _difference(self, base: Side, candidate: Side, seed: int, runs: list[Output]) -> Difference | None:
        """Compare on one seed. The base is run again, into `runs`, only if the two do not agree at once."""
        limit = _HANG_FACTOR * runs[0].seconds + _HANG_SECONDS
        found = self._run(candidate, seed, limit)
        if found.failure:
            found = self._run(candidate, seed, _PATIENCE * limit)
        while contrast := self._contrast(runs, found):
            alike = all((run.printed, run.files) == (runs[0].printed, runs[0].files) for run in runs)
            if len(runs) >= 3 + _MORE_RUNS * (not alike) or (
                len(runs) >= 2 and alike and runs[0].seconds > 30
            ):
                where, old, new = contrast
                return Difference(
                    f"`{self.kind}` on seed {seed}{where}", old, new, self.kind, seed, found.errors
                )
            if (again := self._run(base, seed)).failure:
                return None
            runs.append(again)
        return None

    def _expected(self, runs: Sequence[Output]) -> dict[str, Expected]:
        """Return what is steady in the printed text, and in each file that all runs wrote."""
        metric, tolerance = self.settings.metric, self.settings.behaviour.tolerance
        streams = [_streams(run) for run in runs]
        names = [name for name in streams[0] if all(name in other for other in streams)]
        return {name: Expected([one[name] for one in streams], metric, tolerance) for name in names}

    def _contrast(self, runs: Sequence[Output], found: Output) -> tuple[str, str, str] | None:
        """Say where a candidate's output differs, what the base does there, and what the candidate does."""
        if found.failure:
            return _unfinished(runs[0], found)
        if self.kind == "observe" and found.peak_memory_mb > _BLOW_UP_MB + 10 * runs[0].peak_memory_mb:
            return "", f"takes {runs[0].peak_memory_mb:.0f} MB", f"takes {found.peak_memory_mb:.0f} MB"
        streams = _streams(found)
        if streams == _streams(runs[0]):
            return None
        for name, expected in self._expected(runs).items():
            if name not in streams:
                if expected.size:
                    return "", f"writes {name}", "does not"
            elif contrast := expected.contrast(streams[name]):
                return _in_words(name, contrast)
        return None


def _streams(output: Output) -> dict[str, bytes]:
    return {_PRINTED: output.printed, **output.files}


def _in_words(name: str, contrast: Contrast) -> tuple[str, str, str]:
    verb, old, new = "writes" if name else "prints", contrast.base, contrast.candidate
    if (
        old and new and max(len(old), len(new)) > 140
    ):  # show the start, which may be the input, and where they part
        at = next(
            (at for at, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1]),
            min(len(old), len(new)),
        )
        old, new = (
            f"{text[:50]}…{text[at - 20 : at + 60]}" if at > 80 else text[:140] for text in (old, new)
        )
        contrast = replace(contrast, base=old, candidate=new)
    where = f", in {name}" * bool(name) + (f", after {contrast.before!r}" if contrast.before else "")
    old, new = (
        f"{verb} {text!r}" if text else f"{verb} no more" for text in (contrast.base, contrast.candidate)
    )
    return where, old, new


def _unfinished(base: Output, found: Output) -> tuple[str, str, str]:
    """Say how far a command got that hung or crashed. The last thing that it printed points to the input."""
    whole, got = (output.printed.decode(errors="backslashreplace") for output in (base, found))
    lines, count = whole.split("\n"), got.count("\n")
    last = got.rstrip("\n").rpartition("\n")[2]
    old = f"goes on to print {lines[count]!r}" if got and count < len(lines) and lines[count] else "works"
    new = f"hangs: it {found.failure}" if found.timed_out else str(found.failure)
    return f", after {last!r}" if last else "", old, new
