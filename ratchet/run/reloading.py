"""Puts a saved method and saved settings in force. A broken save is reported and changes nothing."""

import threading
from collections.abc import Callable
from dataclasses import replace

from ratchet.agents.choice import Choice
from ratchet.config import Settings
from ratchet.errors import Outage, RatchetError, SetupError
from ratchet.experiment.briefs import Instructions
from ratchet.run import baseline, weaknesses
from ratchet.run.loop import Capacity
from ratchet.run.options import RunOptions, check_frozen, stored_settings
from ratchet.run.watcher import Watcher
from ratchet.run.wiring import Runtime
from ratchet.services.current import Current
from ratchet.services.pool import shape
from ratchet.team import Team


def store_settings(runtime: Runtime, settings: Settings, choice: Choice | None) -> None:
    """Put settings in force and store them. If they may move the metric, earlier values are no longer used."""
    fields = {
        "settings": settings.model_dump(),
        "agent": choice.kind if choice else runtime.journal.run.agent,
    }
    with runtime.ledger.evidence():  # no measurement begins between the new epoch and its settings
        if _conditions(settings) != _conditions(stored_settings(runtime.journal.run)):
            runtime.ledger.start_epoch(**fields)
        else:
            runtime.journal.update_run(durable=True, **fields)
        runtime.settings.value = settings


def _conditions(settings: Settings) -> object:
    """Return the settings that can change a tree's value without making it another metric."""
    return settings.evaluate.env, settings.link


class Reloader:
    def __init__(self, runtime: Runtime, instructions: Current[Instructions], options: RunOptions) -> None:
        self._runtime, self._journal, self._project = runtime, runtime.journal, runtime.project
        self._instructions, self._options = instructions, options
        self._built_with = runtime.settings.value  # the settings of the present slots
        self._refused: Settings | None = None  # settings whose slots could not be built
        self._lock = threading.RLock()
        self._watcher = Watcher()
        self._watch()

    def close(self) -> None:
        self._watcher.close()

    def look(self) -> None:
        """Read the settings and the method again, if they may have been saved."""
        with self._lock:
            if self._watcher.due():
                self._try("settings", self._read_settings)
                self._try("method", self._read_method)

    def capacity(self, idle: bool) -> Capacity | None:
        """Return how many experiments may be in flight, or None if none may start just now.

        None may start in the middle of a save, or while new slots wait to be built, which needs all to be `idle`.
        """
        with self._lock:
            self.look()
            if shape(self._runtime.settings.value) != shape(self._built_with):
                if not idle:
                    return None
                self._rebuild()
            settings = self._runtime.settings.value
            slots = max(1, sum(slot.ready for slot in self._runtime.scheduler.slots))
            ahead = settings.lookahead(slots, self._runtime.pairing.is_time)
            return None if self._watcher.saving else Capacity(slots, ahead)

    def _try(self, kind: str, read: Callable[[], None]) -> None:
        try:
            read()
        except SetupError as error:
            self._runtime.control.stop_if_folder_lost()
            if not self._runtime.control.failure:
                self._journal.warn(kind, f"{error} The last good version stays in force.")

    def _read_method(self) -> None:
        settings, instructions = self._runtime.settings.value, self._instructions.value
        if (method := self._project.method(settings)) != instructions.method:
            digest = self._journal.document("method", method, by_person=True)
            self._instructions.value = replace(instructions, method=method, method_digest=digest)
            self._journal.event("settings", f"{settings.program} changed; the next proposal follows it.")
        self._journal.warn("method", None)

    def _read_settings(self) -> None:
        old, settings = self._runtime.settings.value, self._options.settings(self._project)
        if settings == self._refused:
            return
        if settings != old or self._instructions.value.team.prompts_changed():
            check_frozen(self._journal.run, settings)
            if settings.runs_dir != old.runs_dir:
                raise SetupError("`runs_dir` cannot change while the daemon runs.")
            self._apply(settings)
            self._journal.event("settings", "The settings changed; they apply from the next proposal.")
        self._refused = None
        self._journal.warn("settings", None)

    def _apply(self, settings: Settings) -> None:
        choice = self._options.agent_for(settings)
        team = Team(settings, choice, self._project.root)
        self._runtime.budget.set_limits(self._options.limits.over(settings))
        store_settings(self._runtime, settings, choice)
        self._instructions.value = replace(self._instructions.value, choice=choice, team=team)
        weaknesses.note(self._runtime)
        baseline.publish_pairing(self._runtime)
        self._watch()

    def _rebuild(self) -> None:
        """Build the slots that the new settings ask for. If that fails, go back to the old settings."""
        runtime, wanted = self._runtime, self._runtime.settings.value
        try:
            runtime.pool.build(wanted, runtime.control.stop)
        except (RatchetError, Outage) as error:
            self._refused = wanted
            self._journal.warn("settings", f"{error} The last good version stays in force.")
            runtime.settings.value = self._built_with
            baseline.build_pool(runtime)
            self._journal.show(None, "")
            self._apply(self._built_with)
        runtime.ledger.start_epoch()  # other slots or other linked files may give other values
        self._built_with = runtime.settings.value
        weaknesses.note(runtime)

    def _watch(self) -> None:
        root, settings = self._project.root, self._runtime.settings.value
        others = (root / name for name in ("ratchet.toml", settings.program, *settings.team.prompts))
        self._watcher.watch((self._project.settings_file, *others))
