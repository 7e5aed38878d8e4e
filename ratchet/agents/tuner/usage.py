"""Decides, from how the whole repository uses each number, whether the tuner may change it unasked."""

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ratchet.agents.tuner import hydra, names, python, unused, yardstick
from ratchet.agents.tuner.names import Reason
from ratchet.agents.tuner.program import Program
from ratchet.config import OWN_METRICS, Settings


@dataclass(frozen=True)
class Measuring:
    """Holds what the tuner must know of how a tree is measured."""

    metrics: tuple[str, ...] = ()  # the names under which the metric and the limited numbers are reported
    command: str = ""
    timing: bool = False

    @classmethod
    def of(cls, settings: Settings) -> "Measuring":
        metric = settings.metric
        labels = [metric.name, metric.name.rpartition(".")[2], *metric.limits]
        labels += re.findall(r"(?<![\\\w])[A-Za-z][\w ]*\w", (metric.pattern or "").partition("(")[0])[-1:]
        reported = tuple(label for label in dict.fromkeys(labels) if label and label not in OWN_METRICS)
        return cls(reported, settings.evaluate.run, metric.looks_like_time)


@dataclass(frozen=True)
class Use:
    """Says what becomes of one number."""

    reason: Reason | None  # why it is left alone, if it is
    in_use: bool  # whether the code is seen to read it


class Usage:
    """Answers for each number in a set of files, which it holds as texts by path."""

    def __init__(self, texts: Mapping[str, str], measuring: Measuring) -> None:
        self._measuring = measuring
        self._program = Program({path: text for path, text in texts.items() if path.endswith(".py")})
        self._hydra = hydra.compose(texts, measuring.command)
        self._metric = yardstick.MetricArithmetic(self._program, measuring.metrics)
        self._options = {it.replace("-", "_") for it in re.findall(r"(?<!\S)--([\w-]+)", measuring.command)}

    def of_file(self, path: str, literal_names: Sequence[str]) -> list[Use]:
        """Return the use of each of a file's literals, in their order."""
        if path.endswith(".py"):
            return [self._in_python(name, node) for name, node in python.named(self._program.tree(path))]
        return [self._in_settings(path, name.partition("[")[0]) for name in literal_names]

    def _in_settings(self, path: str, name: str) -> Use:
        key = name.rpartition(".")[2]
        if path in self._hydra.unselected:
            return Use(Reason.UNSELECTED, False)
        if (path, name) in self._hydra.overridden:
            return Use(Reason.OVERRIDDEN, False)
        passed = any(key in keys for calls in self._hydra.targets.values() for keys in calls)
        return Use(self._by_readers(key), passed or self._program.mentions(key))

    def _in_python(self, name: str, node: ast.AST) -> Use:
        program, metric = self._program, self._metric
        if isinstance(node, ast.Constant) and isinstance(node.value, str | bool | None):
            return Use(None, True)  # only an annotation makes it tunable
        plain = name.partition("[")[0].replace("-", "_")
        key = plain.rpartition(".")[2].removesuffix("'s factor")
        if node in metric.nodes and not names.is_ordinary(name):
            return Use(Reason.METRIC, True)
        if plain in self._options or unused.is_overridden(program, node, self._hydra.targets):
            return Use(Reason.OVERRIDDEN, False)
        if metric.reports and unused.is_only_printed(program, node, metric.reports):
            return Use(Reason.PRINTED, False)
        holder = program.parent(node)
        is_argument = isinstance(holder, ast.keyword) and holder.arg != "default"
        is_default = unused.default_of(program, node) is not None
        reason = None
        if not names.is_ordinary(name):
            reason = yardstick.reason_by_use(program, node, self._measuring.timing)
            if not is_argument and not isinstance(program.scope(node), ast.FunctionDef):
                reason = reason or self._by_readers(key)
        return Use(reason, is_argument or (not is_default and bool(program.reads(key))))

    def _by_readers(self, key: str) -> Reason | None:
        """Return why a setting is left alone, judging by the code that reads something of that name."""
        if names.is_ordinary(key):
            return None
        if key in self._metric.names:
            return Reason.METRIC
        found = (
            yardstick.reason_by_use(self._program, it, self._measuring.timing)
            for it in self._program.reads(key)
        )
        return next(filter(None, found), None)
