"""Provides slots on the workers of a Ray cluster, and moves a slot when its worker is lost."""

import hashlib
import math
import secrets
import socket
import threading
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ratchet.cancel import Cancel
from ratchet.config import Settings
from ratchet.errors import Outage, RatchetError, SetupError
from ratchet.evaluation.ray.actor import Actor, Machine, Payload, holding
from ratchet.evaluation.ray.blobs import Sender
from ratchet.evaluation.ray.relay import Lost, Relay, wait_for
from ratchet.evaluation.ray.worker import Assignment
from ratchet.evaluation.slot import Job, Result
from ratchet.evaluation.space import disk_obstacle
from ratchet.project import Project
from ratchet.repo.files import Blobs, remove
from ratchet.sandbox import Level
from ratchet.sandbox.disk import DiskFull, outage_if_disk_full

_AVOID_SECONDS = 600.0  # how long to avoid a worker on which an actor failed to start
_RUN_ID = "ray-id"


class RaySlot:
    """Evaluates jobs in a Ray actor, and gets another actor when that one is lost.

    It takes the name of the actor that it used last, so that the judge compares only like hardware.
    """

    def __init__(self, cluster: "Cluster", number: int, actor: Actor) -> None:
        self.actor, self.shares_actor = actor, False
        self._cluster, self._number = cluster, number
        self._keeper: Actor | None = None  # the actor that holds the outputs until `save_outputs`

    @property
    def name(self) -> str:
        return self.actor.name

    @property
    def level(self) -> Level:
        return self.actor.level

    def obstacle(self, settings: Settings) -> str | None:
        return disk_obstacle(self._cluster.folder, settings) or self.actor.obstacle(settings)

    def evaluate(self, job: Job, cancel: Cancel) -> Result:
        if self.actor.lost or self.shares_actor:
            self._cluster.replace_actor(self, cancel)
        result = self.actor.evaluate(job, self._number, cancel)
        if job.hold_outputs:
            self._keeper = self.actor
        return result

    def evaluate_together(self, jobs: Sequence[Job], cancel: Cancel) -> list[Result]:
        if self.actor.lost or self.shares_actor:
            self._cluster.replace_actor(self, cancel)
        return self.actor.evaluate_together(jobs, cancel)

    def save_outputs(self, folder: Path) -> None:
        keeper, self._keeper = self._keeper, None
        remove(folder)
        try:
            if keeper:
                with outage_if_disk_full():
                    keeper.fetch_outputs(self._number, folder)
                keeper.discard_outputs(self._number)
        except DiskFull:
            self._keeper = keeper
            remove(folder)
            raise
        except Outage:
            remove(folder)  # they went with the worker; the measurements stand

    def discard_outputs(self) -> None:
        keeper, self._keeper = self._keeper, None
        if keeper:
            keeper.discard_outputs(self._number)

    def close(self) -> None:
        self._cluster.close()


class Cluster:
    """Opens a run's slots on the cluster's workers, and decides where each actor goes."""

    def __init__(self, project: Project, setup: Path, assignment: Assignment, blobs: Blobs) -> None:
        """Prepare to connect. `setup` is the run's setup folder on this machine."""
        self.folder, self.slots = project.work, list[RaySlot]()
        self._steps = assignment.settings.evaluate
        self._payload = Payload.pack(_folders(project, setup), assignment, Sender(blobs))
        self._lock = threading.Lock()
        self._relay: Relay | None = None
        self._machines: dict[str, Machine] = {}
        self._actors: list[Actor] = []
        self._with_gpus, self._actors_each = False, 1  # actors for each GPU, or else for each worker

    @property
    def includes_this_machine(self) -> bool:
        return any(actor.machine.host == socket.gethostname() for actor in self._actors)

    def open(self, cancel: Cancel) -> None:
        """Connect to Ray, start an actor for each slot, and fill `slots`."""
        try:
            self._refresh_machines(cancel)
            count = self._plan_slots()
            with ThreadPoolExecutor(count) as threads:
                actors = list(threads.map(self._first_actor, [cancel] * count))
        except BaseException:
            self.close()
            raise
        actors.sort(key=lambda actor: actor.name)
        self.slots = [RaySlot(self, number, actor) for number, actor in enumerate(actors)]

    def replace_actor(self, slot: RaySlot, cancel: Cancel) -> None:
        """Give a slot a new actor.

        If no worker has room, the slot shares another slot's actor. They take turns, and never run in it at
        once.
        """
        try:
            with holding(self._lock, cancel):
                self._refresh_machines(cancel)
                working = [actor for actor in self._actors if actor.ready]
                actor = self._reserve(avoid_failed=bool(working))
                if not actor:
                    return self._share_actor(slot, working)
            slot.actor, slot.shares_actor = self._open(actor, cancel), False
        except RatchetError as error:
            raise Outage(str(error)) from error

    def close(self) -> None:
        actors, self._actors = self._actors, []
        with ThreadPoolExecutor(len(actors) or 1) as threads:
            list(threads.map(Actor.close, actors))
        if self._relay:
            self._relay.close()

    def _refresh_machines(self, cancel: Cancel) -> None:
        """Refresh the list of machines, connecting to Ray first if there is no live connection."""
        if not (self._relay and self._relay.alive):
            self._keep_only({})
            self._relay = Relay(self._steps.ray or "auto", self.folder / "ray.log", cancel)
        try:
            nodes = wait_for(self._relay.send("nodes"), cancel)
        except Lost as error:
            raise Outage(f"Ray's head was lost ({error})") from error
        self._keep_only({node[0]: self._machines.get(node[0]) or Machine(*node) for node in nodes})

    def _keep_only(self, machines: dict[str, Machine]) -> None:
        """Replace the list of machines, and drop the actors that are lost or whose machine is gone."""
        self._machines = machines
        for actor in self._actors:
            if actor.machine.id not in machines:
                actor.kill()
        self._actors = [actor for actor in self._actors if not actor.lost]

    def _plan_slots(self) -> int:
        """Work out how many actors each GPU or worker takes, and return the number of slots."""
        self._with_gpus = any(machine.gpus for machine in self._machines.values())
        if not (places := sum(map(self._capacity, self._machines.values()))):
            raise SetupError("The Ray cluster has no worker with a CPU. Add one with `ray start --address`.")
        count = self._steps.slots or places
        self._actors_each = math.ceil(count / places)
        return count

    def _capacity(self, machine: Machine) -> int:
        """Return how many actors a machine may hold."""
        return self._actors_each * (machine.gpus if self._with_gpus else machine.cpus > 0)

    def _first_actor(self, cancel: Cancel) -> Actor:
        """Start an actor for a new slot, trying another worker whenever one is lost."""
        failure = Outage("a worker was lost while the slots were made")
        while True:
            with self._lock:
                actor = self._reserve(avoid_failed=True)
            if not actor:
                raise failure
            try:
                return self._open(actor, cancel)
            except Lost as error:
                failure = error

    def _reserve(self, *, avoid_failed: bool) -> Actor | None:
        """Take a place on the emptiest worker that has room. Return its actor, not yet started, or None."""
        taken = Counter(actor.machine for actor in self._actors if not actor.lost)
        since = time.monotonic() - _AVOID_SECONDS if avoid_failed else math.inf
        free = [m for m in self._machines.values() if taken[m] < self._capacity(m) and m.failed_at < since]
        if not free or not self._relay:
            return None
        machine = min(free, key=lambda m: (taken[m] / self._capacity(m), m.failed_at, m.host))
        self._actors.append(actor := Actor(self._relay, machine, self._payload))
        return actor

    def _open(self, actor: Actor, cancel: Cancel) -> Actor:
        """Start an actor with its share of the machine. If that fails, note when."""
        cpus = actor.machine.cpus / self._capacity(actor.machine)
        try:
            actor.open(_ray_amount(cpus), _ray_amount(self._with_gpus / self._actors_each), cancel)
        except (Outage, RatchetError):
            actor.machine.failed_at = time.monotonic()
            raise
        return actor

    def _share_actor(self, slot: RaySlot, working: list[Actor]) -> None:
        """Let a slot share the working actor that has the fewest slots."""
        if not working:
            raise Outage("the Ray cluster has no worker left")
        if slot.actor not in working:
            users = Counter(other.actor for other in self.slots)
            slot.actor, slot.shares_actor = min(working, key=users.__getitem__), True


def _ray_amount(amount: float) -> float:
    """Round an amount of CPUs or GPUs down to what Ray accepts: a whole number, or a fraction to four places."""
    return math.floor(amount) or math.floor(amount * 10_000) / 10_000


def _folders(project: Project, setup: Path) -> tuple[str, str, set[str]]:
    """Return the names of the project's and the run's folders on workers, and those of all runs to keep.

    A run's folder on the workers lasts as long as its `setup` folder does here.
    """
    setup.mkdir(parents=True, exist_ok=True)
    if not (file := setup / _RUN_ID).exists() or not file.read_text():
        file.write_text(secrets.token_hex(6))
    runs = {found.read_text() for found in (file, *project.runs.glob(f"*/{setup.name}/{_RUN_ID}"))}
    origin = f"{socket.gethostname()}:{project.runs}".encode(errors="replace")
    return hashlib.sha256(origin).hexdigest()[:12], file.read_text(), runs
