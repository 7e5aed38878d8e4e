"""Runs the steps of one evaluation (build, checks, run, score), each in a clean copy, and reads the metric."""

from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

from ratchet.cancel import Cancel
from ratchet.config import CPU_SECONDS, OWN_METRICS, WALL_SECONDS
from ratchet.errors import Outage, TryLater
from ratchet.evaluation.builds import BuildCache
from ratchet.evaluation.bytecode import Bytecode
from ratchet.evaluation.host import RETRY_LATER, PreparedHost
from ratchet.evaluation.numbers import COST, EvaluationFailed, Numbers
from ratchet.evaluation.outputs import with_folders
from ratchet.evaluation.probes import Capture, Output, Probe
from ratchet.evaluation.sandboxed_copy import Process, SandboxedCopy, user_paths
from ratchet.evaluation.sealing import needs_editable_file, unsafe_output
from ratchet.evaluation.slot import Job, Result
from ratchet.evaluation.withheld import NOTICE, place_of_failure
from ratchet.reading.cause import cause
from ratchet.reading.curves import CurveReader
from ratchet.reading.examples import read_examples
from ratchet.reading.metrics import Ambiguous, MetricReader, Reading, Unreadable
from ratchet.records import Examples, Failure, Outcome, Usage
from ratchet.repo.copy import Survey
from ratchet.repo.files import Listing, empty, remove
from ratchet.sandbox import CappedLog, Finished, SharedCore
from ratchet.sandbox.disk import DiskFull, is_full, mentions_full_disk, outage_if_disk_full
from ratchet.text import duration, one_line, tail

LOG_LIMIT, PROFILE_LIMIT = 200_000, 2_000_000
_TAIL_BYTES = 16_000
_COMPILE_SECONDS = 600.0
_RUN = "`run`"
_SHARED_TIMEOUT = 2.5  # times the usual one, since a step has half of a shared core


@dataclass(frozen=True)
class SlotFiles:
    """Holds the parts of a slot that last from one evaluation to the next."""

    host: PreparedHost
    candidate: SandboxedCopy  # where `build`, the checks and `run` run
    scorer: SandboxedCopy  # where `score` runs
    builds: BuildCache
    out: Path  # $RATCHET_OUT
    log: Path
    env: dict[str, str]
    bytecode: Bytecode = field(default_factory=Bytecode)


class StepRanOutOfSpace(DiskFull):
    """The disk was too small for what a step wrote, so the candidate may be the cause."""


class Evaluation:
    """Runs the steps of one job, and collects their log, time, cost and numbers."""

    def __init__(self, slot: SlotFiles, job: Job, cancel: Cancel, shared: SharedCore | None = None) -> None:
        """`shared` is the core on which `run` meets the `run` of another version."""
        self._slot, self._job, self._cancel, self._shared = slot, job, cancel, shared
        self._usage: Usage | None = None
        self._prints_cpu = bool(job.prints_cpu)
        self._metric, self._steps = job.settings.metric, job.settings.evaluate
        self._log = CappedLog(slot.log, LOG_LIMIT)
        self.usd = 0.0  # what the steps have reported as their cost so far
        self._seconds = 0.0
        self._changed_fixed_files: set[str] = set()
        self._numbers = Numbers(job)
        self._output_tail = b""  # of the latest step
        self._curves: CurveReader | None = None  # once `run` has begun
        self._withheld: CappedLog | None = None  # takes the log's place then, if examples are set aside
        self._examples: Examples | None = None
        self._output: Output | None = None  # of a probe

    def run_steps(self) -> Result:
        """Returns the measurement or the candidate's failure. Raises Outage for any other failure."""
        with closing(self._log):
            try:
                return self._result(self._evaluate(), None)
            except EvaluationFailed as failed:
                return self._failed(failed.outcome, failed.reason, failed.final)

    def crashed(self, reason: str) -> Result:
        """Makes the result for an outage of `run` that turned out to be the candidate's fault."""
        return self._failed(Outcome.CRASHED, reason, final=False)

    def _failed(self, outcome: Outcome, reason: str, final: bool) -> Result:
        return self._result(None, Failure(outcome, reason, tail(self._log.text(), 60), final))

    def _result(self, reading: Reading | None, failure: Failure | None) -> Result:
        return Result(
            failure=failure,
            value=reading.value if reading else None,
            unit=reading.unit if reading else "",
            source=reading.source if reading else "",
            members=reading.members if reading else {},
            units=self._numbers.units(),
            numbers=self._numbers.for_agents(),
            curves=self._curves.curves() if self._curves else {},
            seconds=self._seconds,
            usd=self.usd,
            changed_fixed_files=tuple(sorted(self._changed_fixed_files - {self._metric.written_file})),
            log=self._log.text(),
            self_reported_limits=self._numbers.self_reported_limits,
            usage=self._usage,
            prints_cpu=self._prints_cpu,
            examples=self._examples,
            withheld_log=self._withheld.text() if self._withheld else "",
            output=self._output,
        )

    def _evaluate(self) -> Reading | None:
        files = self._build() if self._steps.build else self._job.files
        for check in self._steps.checks if self._job.checks else ():
            self._candidate_step(f"the check `{one_line(check, 60)}`", check, files, Outcome.REJECTED)
        if self._job.profile and self._steps.profile:
            self._log = CappedLog(None, PROFILE_LIMIT)
            self._candidate_step("`profile`", self._steps.profile, files)
        if self._job.probe:
            self._probe(self._job.probe, files)
        return self._measure(files) if self._job.measure else None

    def _probe(self, probe: Probe, files: Listing) -> None:
        """Runs a command as `run` is run, and takes its output. Its failure is part of that."""
        slot = self._slot
        files = {path: entry for path, entry in files.items() if path != self._metric.file}
        slot.candidate.reset_to(self._compiled(with_folders(files, self._steps.outputs)))
        capture = Capture(probe, empty(slot.out))
        finished, _ = self._step("the comparison", probe.command, slot.candidate, Outcome.REJECTED, capture)
        self._output = capture.output(finished, slot.candidate)

    def _build(self) -> Listing:
        """Builds the tree unless that is cached, and returns its files with what the build made."""
        slot, job = self._slot, self._job
        if (built := slot.builds.find(job.tree)) is None:
            start = slot.builds.starting_point(job.files, tuple(self._steps.cache))
            self._candidate_step(
                "`build`", self._steps.build or "", {**start.sources, **start.outputs, **slot.host.history}
            )
            try:
                with outage_if_disk_full():
                    built = slot.builds.add(job.tree, start, slot.candidate, slot.candidate.survey())
            except DiskFull as error:
                raise StepRanOutOfSpace("the disk had no room to store what `build` made") from error
        self._note_changed_fixed_files(built.survey)
        return {**built.sources, **built.outputs}

    def _measure(self, files: Listing) -> Reading:
        """Runs `run` and `score`, reads the metric and the other numbers, and checks their limits."""
        files = (
            {path: entry for path, entry in files.items() if path != self._metric.written_file}
            if self._metric.written_file
            else files
        )
        seeded = self._job.seeded_files
        # A file that the build has rewritten stays as the build left it.
        changed = {p: files[p]._replace(content=seeded[p]) for p in seeded if self._is_source(files, p)}
        files = self._compiled(with_folders({**files, **changed} if changed else files, self._steps.outputs))
        if self._metric.examples:
            self._withheld = CappedLog(None, LOG_LIMIT)
            self._log.write(NOTICE.encode())
        else:
            self._curves = CurveReader()
        finished, reader = self._candidate_step(_RUN, self._job.seeded_run or self._steps.run, files)
        readers, sandboxed = [reader], self._slot.candidate
        if self._steps.score:
            sandboxed = self._slot.scorer
            readers.append(self._score(self._steps.score))
        if self._metric.file:
            readers.append(self._read_file(sandboxed, self._metric.file))
        built_in = self._own_numbers(finished, readers)
        self._numbers.collect(readers, built_in)
        try:
            name = self._metric.name
            if self._metric.examples:
                reading = self._read_examples(sandboxed, self._metric.examples)
            else:
                reading = Reading(built_in[name], "") if name in built_in else readers[-1].read(name)
        except Unreadable as error:
            raise EvaluationFailed(Outcome.CRASHED, f"no usable {self._metric.name}: {error}") from error
        self._numbers.check_limits(reading, on_shared_core=bool(self._shared))
        return reading

    def _compiled(self, files: Listing) -> Listing:
        """Adds the bytecode of the Python files, if the metric is a time."""
        slot = self._slot

        def shell(command: str) -> bool:
            env = self._steps.env | {"RATCHET_OUT": str(slot.out)}
            process = Process(command, env, _COMPILE_SECONDS, lambda _: None, writable=(slot.out,))
            return slot.candidate.run(process, self._cancel).code == 0

        if not self._job.settings.is_timed:
            return files
        return slot.bytecode.added_to(files, self._steps.run, slot.candidate, slot.out, shell)

    def _is_source(self, files: Listing, path: str) -> bool:
        return path in files and files[path].content == self._job.files[path].content

    def _own_numbers(self, finished: Finished, readers: list[MetricReader]) -> dict[str, float]:
        """Returns the numbers that ratchet takes of `run` itself."""
        self._usage = usage = finished.usage
        numbers = dict(zip(OWN_METRICS, (finished.wall_seconds, finished.peak_memory_mb), strict=True))
        if self._shared:
            numbers[WALL_SECONDS] = finished.cpu_seconds + (usage.idle_seconds if usage else 0.0)
        if self._job.prints_cpu is None:
            self._prints_cpu = any(_last_number(reader, CPU_SECONDS) is not None for reader in readers)
        return numbers if self._prints_cpu else numbers | {CPU_SECONDS: finished.cpu_seconds}

    def _score(self, command: str) -> MetricReader:
        """Runs `score` on $RATCHET_OUT, in a copy that has none of the candidate's files."""
        slot = self._slot
        if unsafe := unsafe_output(slot.out):
            raise EvaluationFailed(Outcome.REJECTED, f"$RATCHET_OUT/{unsafe} is not a plain file", final=True)
        # It is surveyed afresh, since an unconfined `run` could have written to it.
        slot.scorer.reset_to(slot.host.fixed, slot.scorer.copy.survey())
        if self._metric.written_file:
            for path in self._metric_files(slot.scorer, self._metric.written_file):
                remove(path)
        try:
            return self._step("`score`", command, slot.scorer, Outcome.CRASHED)[1]
        except EvaluationFailed as failed:
            if needs_editable_file(
                self._output_tail.decode(errors="replace"), self._job.files, slot.host.fixed
            ):
                failed.reason += (
                    " (`score` has no editable file, so that it never runs the candidate's code: "
                    "let `run` write its results to $RATCHET_OUT, and `score` read them from there)"
                )
            raise

    def _candidate_step(
        self, name: str, command: str, files: Listing, outcome: Outcome = Outcome.CRASHED
    ) -> tuple[Finished, MetricReader]:
        """Runs a step on a clean copy of `files`. `outcome` is what its failure makes of the experiment."""
        slot = self._slot
        slot.candidate.reset_to(files)
        empty(slot.out)
        try:
            return self._step(name, command, slot.candidate, outcome)
        finally:
            self._note_changed_fixed_files(slot.candidate.survey())

    def _note_changed_fixed_files(self, survey: Survey) -> None:
        """Notes the files that a step changed although they are not editable.

        Candidates may change what the baseline changes. So a change of mode gets an entry of its own, or a
        baseline's `chmod +x` would let them edit that file.
        """
        fixed, written = self._slot.host.fixed, set(survey.written)
        self._changed_fixed_files.update(path for path in written if path in fixed)
        self._changed_fixed_files.update(
            f"the mode of {p}" for p in survey.altered if p in fixed and p not in written
        )

    def _step(
        self,
        name: str,
        command: str,
        sandboxed: SandboxedCopy,
        outcome: Outcome,
        capture: Capture | None = None,
    ) -> tuple[Finished, MetricReader]:
        job, sandbox, reader = self._job, self._job.settings.sandbox, self._new_reader()

        def output(chunk: bytes) -> None:
            (self._withheld or self._log).write(chunk)
            reader.feed(chunk)
            if self._curves:
                self._curves.feed(chunk)
            self._output_tail = (self._output_tail + chunk[-_TAIL_BYTES:])[-_TAIL_BYTES:]

        self._output_tail = b""
        env = self._steps.env | self._slot.env
        env |= {"RATCHET_SEED": str(job.seed), "RATCHET_OUT": str(self._slot.out)}
        env |= {"RATCHET_SPLIT": job.split, "RATCHET_EXPERIMENT": str(job.experiment)}
        writable = (self._slot.out, *user_paths(sandbox.writable, self._slot.host.candidate.checkout))
        shared = self._shared if name == _RUN else None
        timeout = self._steps.timeout * (_SHARED_TIMEOUT if shared else 1)
        process = Process(
            command,
            env,
            timeout,
            output,
            writable=writable,
            secrets=sandbox.secrets,
            network=sandbox.network,
            watch=job.watch and name == _RUN,
            shared=shared,
        )
        process = capture.attached(process) if capture else process
        finished = sandboxed.run(process, self._cancel, keep_tmp=sandboxed is self._slot.candidate)
        self._seconds += finished.wall_seconds
        self.usd += _cost(reader)
        with suppress(EvaluationFailed) if capture else nullcontext():
            self._raise_if_failed(finished, name, outcome, timeout)
        return finished, reader

    def _raise_if_failed(self, finished: Finished, name: str, outcome: Outcome, timeout: float) -> None:
        """Raises Outage if the step was disturbed from outside, and EvaluationFailed if it failed."""
        if finished.slept:
            raise Outage("the machine slept during an evaluation", retry_after=0)
        if finished.stalled:
            raise Outage(f"the daemon was suspended, which held up the output of {name}", retry_after=0)
        output = self._output_tail.decode(errors="replace")
        last_line = one_line(cause(output), 160)
        if self._withheld and finished.code:
            self._log.write((place := place_of_failure(output)).encode())
            last_line = one_line(tail(place, 1), 160)
        detail = f": {last_line}" if last_line and finished.code else ""
        complains = finished.code not in (0, RETRY_LATER) and mentions_full_disk(output)
        if complains or is_full(self._slot.log.parent):
            raise StepRanOutOfSpace(f"the disk was full during {name}{detail}")
        if finished.out_of_memory:
            reason = f"{name} used up the memory, and was ended at {finished.peak_memory_mb:,.0f} MB"
            raise EvaluationFailed(Outcome.CRASHED, reason)
        if finished.timed_out:
            raise EvaluationFailed(Outcome.CRASHED, f"{name} timed out after {duration(timeout)}")
        if finished.code == RETRY_LATER:
            raise TryLater(f"{name} exited with {RETRY_LATER}")
        if finished.code:
            raise EvaluationFailed(outcome, f"{name} exited with {finished.code}{detail}")

    def _new_reader(self) -> MetricReader:
        metric = self._metric
        return MetricReader([metric.name, *metric.limits, COST], metric.pattern, metric.combine)

    def _metric_files(self, sandboxed: SandboxedCopy, name: str) -> list[Path]:
        """Lists where the metric's file may be: in the step's copy, or in $RATCHET_OUT."""
        name = name.removeprefix("$RATCHET_OUT/")
        folders = (sandboxed.copy.path, self._slot.out)
        return [folder / name for folder in folders if (folder / name).resolve().is_relative_to(folder)]

    def _written(self, sandboxed: SandboxedCopy, name: str) -> Path:
        path = next((path for path in self._metric_files(sandboxed, name) if path.is_file()), None)
        if path is None:
            raise EvaluationFailed(
                Outcome.CRASHED, f"no usable {self._metric.name}: the steps did not write {name}"
            )
        return path

    def _read_examples(self, sandboxed: SandboxedCopy, name: str) -> Reading:
        try:
            self._examples = read_examples(self._written(sandboxed, name).read_bytes(), self._metric.goal)
        except Unreadable as error:
            raise Unreadable(f"in {name}, {error}") from error
        return Reading(self._examples.shown.mean, "", name)

    def _read_file(self, sandboxed: SandboxedCopy, name: str) -> MetricReader:
        reader = self._new_reader()
        with self._written(sandboxed, name).open("rb") as file:
            while chunk := file.read(2**20):
                reader.feed(chunk)
        self.usd = self.usd or _cost(reader)
        return reader


def _cost(reader: MetricReader) -> float:
    """Returns the dollars that a step last reported, or 0."""
    return max(0.0, _last_number(reader, COST) or 0.0)


def _last_number(reader: MetricReader, name: str) -> float | None:
    with suppress(Unreadable):
        try:
            return reader.read(name).value
        except Ambiguous as ambiguous:
            return ambiguous.last.read(name).value if ambiguous.last else None
    return None
