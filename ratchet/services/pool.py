"""Builds the places where a run's code is evaluated and edited: its slots, and the agents' workspaces."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from ratchet import sandbox
from ratchet.cancel import Cancel
from ratchet.config import Settings
from ratchet.errors import RatchetError, SetupError
from ratchet.evaluation.gpus import devices_of
from ratchet.evaluation.host import PreparedHost, checkout_links, prepare
from ratchet.evaluation.launch.launchers import Launchers
from ratchet.evaluation.local import LocalSlot
from ratchet.evaluation.ray.cluster import Cluster
from ratchet.evaluation.remote.proxy import Payload
from ratchet.evaluation.remote.worker import Assignment
from ratchet.evaluation.sandboxed_copy import Mounts
from ratchet.evaluation.slot import Slot
from ratchet.project import Project
from ratchet.records import SlotState
from ratchet.repo.case import refuse_case_collisions
from ratchet.repo.git import Commit, Repository
from ratchet.repo.layout import Layout
from ratchet.repo.private import PrivateGit
from ratchet.services.scheduler import Scheduler
from ratchet.services.timing_lock import TimingLock
from ratchet.services.workspaces import Workspaces

Report = Callable[[Sequence[SlotState]], None]


class SlotPool:
    """The slots and workspaces that one set of settings asks for. Making it runs the `setup` step.

    It also holds the layout, which says which files are editable, fixed or hidden.
    """

    def __init__(
        self,
        project: Project,
        settings: Settings,
        repository: Repository,
        base: Commit,
        setup: Path,
        cancel: Cancel,
        report: Report = lambda _: None,
        is_time: Callable[[], bool] = lambda: False,
    ) -> None:
        """`report` is told how the launched slots are doing. `is_time` says whether agents would disturb the metric."""
        level = own_level(settings)
        self.folder = project.work
        self.repository = repository
        self.layout = layout = Layout(project, settings, repository, base)
        if not layout.editable(base):
            raise SetupError(
                f"`editable` matches no file of commit {base.sha[:7]}. Mend it, or commit the files."
            )
        refuse_case_collisions(layout.whole, self.folder)
        self.setup_failure: str | None = None  # on this machine, if the slots do not depend on it
        self.host = self._prepare(project, settings, level, base, setup, cancel)
        self.slots: Sequence[Slot]
        self.launchers: Launchers | None = None
        if settings.evaluate.launch:
            self.launchers = launchers = Launchers(
                project.root, self._payload(project, settings, base, setup), report
            )
            self.slots, beside_agents = launchers.open(self.folder, cancel), launchers.includes_this_machine
        elif settings.evaluate.ray:
            cluster = Cluster(self._payload(project, settings, base, setup))
            self.slots, beside_agents = cluster.open(self.folder, cancel), cluster.includes_this_machine
        else:
            self.slots, beside_agents = self._slots(settings), True
        self.timing_lock = TimingLock(enforced=lambda: beside_agents and is_time())
        private_git = PrivateGit(repository, project.work / "git")
        self.workspaces = Workspaces(
            self.folder, self.host, layout, repository, private_git, self.timing_lock
        )

    @property
    def level(self) -> sandbox.Level:
        """Return the weakest confinement of any slot."""
        return max((slot.level for slot in self.slots), key=list(sandbox.Level).index)

    def close(self) -> None:
        self.workspaces.close()
        for slot in self.slots:
            slot.close()

    def _prepare(
        self,
        project: Project,
        settings: Settings,
        level: sandbox.Level,
        base: Commit,
        setup: Path,
        cancel: Cancel,
    ) -> PreparedHost:
        """Prepare this machine. Beside launched slots it serves only the agents, so links and `setup` are optional."""
        layout, steps = self.layout, settings.evaluate
        if steps.launch:
            present = [name for name in settings.link if os.path.exists(project.root / name)]
            settings = settings.model_copy(update={"link": present})
        mounts = self._mounts(project, settings, level, base)
        rest = (layout.scope, layout.whole, layout.fixed, mounts, setup, self.repository, cancel)
        try:
            return prepare(settings, *rest)
        except RatchetError as error:
            if not steps.launch:
                raise
            self.setup_failure = str(error).splitlines()[-1]
            return prepare(
                settings.model_copy(update={"evaluate": steps.model_copy(update={"setup": None})}), *rest
            )

    def _mounts(self, project: Project, settings: Settings, level: sandbox.Level, base: Commit) -> Mounts:
        project.cache.mkdir(exist_ok=True)
        listed = self.repository.text("worktree", "list", "--porcelain").splitlines()
        worktrees = [Path(line.removeprefix("worktree ")) for line in listed if line.startswith("worktree ")]
        # uv and cargo look for a workspace in the folders above the copy, and fail on a file they may not read.
        top = (self.layout.visible(base).keys() & self.layout.fixed.keys()) - set(settings.link)
        readable = (project.root / name for name in top if "/" not in name)
        return Mounts(
            level,
            checkout=project.root,
            links=checkout_links(project.root, settings),
            readable=tuple(path for path in readable if path.is_file() and not path.is_symlink()),
            denied=(
                project.runs,
                self.repository.git_dir,
                *(path for path in worktrees if path != project.root),
            ),
            cache=project.cache,
        )

    def _payload(self, project: Project, settings: Settings, base: Commit, setup: Path) -> Payload:
        layout, root, home = self.layout, project.root, Path.home().resolve()
        from_home = root.relative_to(home) if home in root.parents else Path(root.name)
        own = checkout_links(root, settings.model_copy(update={"link": []}))
        links = (*settings.link, *(name for name in own if name in self.host.scorer.links))
        files = (layout.whole, layout.fixed, layout.visible(base))
        assignment = Assignment(settings, root, from_home, links, self.host.candidate.denied, *files)
        return Payload.of(project, setup, assignment, self.repository)

    def _slots(self, settings: Settings) -> list[Slot]:
        gpus = {f"gpu{devices}": devices for devices in devices_of(settings.evaluate.gpus)}
        names = list(gpus) or [str(number) for number in range(settings.evaluate.slots or 1)]
        alone = bool(gpus) or len(names) == 1
        return [
            LocalSlot(
                name, self.folder / f"slot-{name}", self.host, self.repository, gpus.get(name), alone=alone
            )
            for name in names
        ]


class CurrentPool:
    """Holds the pool that is in use, and builds another when the settings ask for other slots."""

    def __init__(
        self,
        project: Project,
        repository: Repository,
        base: Commit,
        setup: Path,
        scheduler: Scheduler,
        report: Report,
        is_time: Callable[[], bool],
    ) -> None:
        self._project, self._repository, self._base, self._setup = project, repository, base, setup
        self._scheduler, self._report, self._is_time = scheduler, report, is_time
        self._pool: SlotPool | None = None

    @property
    def value(self) -> SlotPool:
        assert self._pool, "no pool has been built"
        return self._pool

    def build(self, settings: Settings, cancel: Cancel) -> None:
        """Replace the pool, and give its slots to the scheduler. No slot or workspace may be in use."""
        self.close()
        self._report(())
        self._pool = SlotPool(
            self._project,
            settings,
            self._repository,
            self._base,
            self._setup,
            cancel,
            self._report,
            self._is_time,
        )
        self._scheduler.set_slots(self._pool.slots)

    def close(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            self._scheduler.set_slots(())
            pool.close()


def own_level(settings: Settings) -> sandbox.Level:
    """Return the confinement on this machine. A level that only the slots' machines have is not asked of it."""
    wanted, steps = settings.sandbox.level, settings.evaluate
    if (steps.launch or steps.ray) and wanted != "auto" and not sandbox.works(sandbox.Level(wanted)):
        wanted = "auto"
    return sandbox.choose(wanted, settings.sandbox.require)


def shape(settings: Settings) -> object:
    """Return the settings that a pool is built from. When they change, it is built again."""
    steps = settings.evaluate
    return (
        settings.link,
        settings.sandbox.level,
        settings.sandbox.require,
        steps.slots,
        steps.gpus,
        steps.ray,
        steps.launch,
    )
