"""Provides slots on the workers of a Ray cluster, and moves a slot when its worker is lost."""

import itertools
import math
import socket
import threading
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from ratchet.cancel import Cancel
from ratchet.config import Settings
from ratchet.errors import Outage, RatchetError, SetupError
from ratchet.evaluation.ray.relay import Relay
from ratchet.evaluation.remote.calls import Lost, holding, wait_for
from ratchet.evaluation.remote.proxy import Machine, Payload, Proxy
from ratchet.evaluation.remote.slot import RemoteSlot

_AVOID_SECONDS = 600.0  # how long to avoid a worker on which an actor failed to start
_ids = itertools.count()


@dataclass(eq=False, kw_only=True)
class Node(Machine):
    """Holds what the daemon knows about one worker of the cluster."""

    id: str
    cpus: float
    gpus: int
    failed_at: float = -math.inf  # when an actor last failed to start on it


@dataclass(frozen=True)
class _ActorChannel:
    relay: Relay
    actor: int

    def send(self, request: bytes) -> Future[bytes]:
        return self.relay.send("call", self.actor, request)

    def close(self) -> None:
        self.relay.send("kill_actor", self.actor)


class Actor(Proxy):
    """Stands in for the worker in one Ray actor."""

    machine: Node

    def __init__(self, relay: Relay, machine: Node, payload: Payload) -> None:
        self._relay, self._id = relay, next(_ids)
        super().__init__(_ActorChannel(relay, self._id), machine, payload)

    def start(self, cpus: float, gpus: float, cancel: Cancel) -> None:
        """Start the actor on its machine, check its version of ratchet, and open it. If that fails, kill it."""
        try:
            self._start(cpus, gpus, cancel)
            self.open(None, gpus, cancel)
        finally:
            if not (self.ready or self.lost):
                self.kill()

    def _start(self, cpus: float, gpus: float, cancel: Cancel) -> None:
        try:
            wait_for(self._relay.send("start_actor", self._id, self.machine.id, cpus, gpus), cancel)
            if (version := self.version(cancel)) != (ours := metadata.version("ratchet")):
                raise SetupError(f"It has ratchet {version}. Install {ours} there.")
        except Lost as error:
            raise Lost(
                f"Ray could not start a slot, so the worker is gone or other jobs fill it: {error}"
            ) from error
        except SetupError as error:
            raise SetupError(f"On the worker {self.machine.host}: {error}") from error


class Cluster:
    """Implements `Workers`, and decides where each actor goes."""

    def __init__(self, payload: Payload) -> None:
        self._payload, self._steps = payload, payload.assignment.settings.evaluate
        self._used: list[Actor] = []  # by each slot
        self._sharing: set[int] = set()  # the slots that use another's actor
        self._lock = threading.Lock()
        self._relay: Relay | None = None
        self._machines: dict[str, Node] = {}
        self._actors: list[Actor] = []
        self._with_gpus, self._actors_each = False, 1  # actors for each GPU, or else for each worker

    @property
    def includes_this_machine(self) -> bool:
        return any(actor.machine.host == socket.gethostname() for actor in self._actors)

    def open(self, folder: Path, cancel: Cancel) -> list[RemoteSlot]:
        """Connect to Ray, start an actor for each slot, and return the slots. Ray's log goes into `folder`."""
        self._log = folder / "ray.log"
        try:
            self._refresh_machines(cancel)
            count = self._plan_slots()
            with ThreadPoolExecutor(count) as threads:
                actors = list(threads.map(self._first_actor, [cancel] * count))
        except BaseException:
            self.close()
            raise
        self._used = sorted(actors, key=lambda actor: actor.name)
        return [RemoteSlot(self, number, actor, folder) for number, actor in enumerate(self._used)]

    def has_worker(self, number: int) -> bool:
        return True  # a lost one is replaced when it is next needed

    def obstacle(self, number: int, settings: Settings) -> str | None:
        return self._used[number].obstacle(settings)

    def successor(self, lost: Proxy) -> None:
        return None

    def worker_for(self, number: int, cancel: Cancel) -> Actor:
        if self._used[number].lost or number in self._sharing:
            self._replace_actor(number, cancel)
        return self._used[number]

    def _replace_actor(self, slot: int, cancel: Cancel) -> None:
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
            self._used[slot] = self._open(actor, cancel)
            self._sharing.discard(slot)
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
            self._relay = Relay(self._steps.ray or "auto", self._log, cancel)
        try:
            nodes = wait_for(self._relay.send("nodes"), cancel)
        except Lost as error:
            raise Outage(f"Ray's head was lost ({error})") from error
        found = (Node(host, id=id, cpus=cpus, gpus=gpus) for id, host, cpus, gpus in nodes)
        self._keep_only({node.id: self._machines.get(node.id, node) for node in found})

    def _keep_only(self, machines: dict[str, Node]) -> None:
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

    def _capacity(self, machine: Node) -> int:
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
            actor.start(_ray_amount(cpus), _ray_amount(self._with_gpus / self._actors_each), cancel)
        except (Outage, RatchetError):
            actor.machine.failed_at = time.monotonic()
            raise
        return actor

    def _share_actor(self, slot: int, working: list[Actor]) -> None:
        """Let a slot share the working actor that has the fewest slots."""
        if not working:
            raise Outage("the Ray cluster has no worker left")
        if self._used[slot] not in working:
            self._used[slot] = min(working, key=self._used.count)
            self._sharing.add(slot)


def _ray_amount(amount: float) -> float:
    """Round an amount of CPUs or GPUs down to what Ray accepts: a whole number, or a fraction to four places."""
    return math.floor(amount) or math.floor(amount * 10_000) / 10_000
