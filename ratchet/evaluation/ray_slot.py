"""Slots on the workers of a Ray cluster, and where a slot goes when its worker is lost."""

import hashlib
import math
import secrets
import socket
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ratchet.cancel import Cancel
from ratchet.config import Settings
from ratchet.errors import Outage, RatchetError, SetupError
from ratchet.evaluation.local import disk_obstacle
from ratchet.evaluation.ray_blobs import Sender
from ratchet.evaluation.ray_relay import Lost, Relay, awaited
from ratchet.evaluation.ray_seat import Cargo, Machine, Seat, turn
from ratchet.evaluation.ray_worker import Assignment
from ratchet.evaluation.slot import Job, Result
from ratchet.project import Project
from ratchet.repo.files import Blobs, remove
from ratchet.sandbox import Level

_SHUN_SECONDS = 600.0  # before a worker on which no seat could be opened is tried again
_RUN_ID = "ray-id"


class RaySlot:
    """It bears the name of the seat that it used last, so that the judge compares like hardware."""

    def __init__(self, cluster: "Cluster", number: int, seat: Seat) -> None:
        self.seat, self.guest = seat, False
        self._cluster, self._number = cluster, number
        self._keeper: Seat | None = None

    @property
    def name(self) -> str:
        return self.seat.name

    @property
    def level(self) -> Level:
        return self.seat.level

    def obstacle(self, settings: Settings) -> str | None:
        return disk_obstacle(self._cluster.folder, settings) or self.seat.obstacle(settings)

    def evaluate(self, job: Job, cancel: Cancel) -> Result:
        if self.seat.lost or self.guest:
            self._cluster.reseat(self, cancel)
        result = self.seat.evaluate(job, self._number, cancel)
        if job.keep_outputs:
            self._keeper = self.seat
        return result

    def save_outputs(self, folder: Path) -> None:
        keeper, self._keeper = self._keeper, None
        remove(folder)
        try:
            if keeper:
                keeper.fetch_outputs(self._number, folder)
        except Outage:
            remove(folder)  # they went with the worker; the measurements stand

    def close(self) -> None:
        self._cluster.close()


class Cluster:
    def __init__(self, project: Project, setup: Path, assignment: Assignment, blobs: Blobs) -> None:
        """`setup` is the run's own folder for it on this machine."""
        self.folder, self.slots = project.work, list[RaySlot]()
        self._steps = assignment.settings.evaluate
        self._cargo = Cargo.pack(_folders(project, setup), assignment, Sender(blobs))
        self._lock = threading.Lock()
        self._relay: Relay | None = None
        self._machines: dict[str, Machine] = {}
        self._seats: list[Seat] = []
        self._with_gpus, self._each = False, 1  # seats for each GPU, or else for each worker

    @property
    def includes_this_machine(self) -> bool:
        return any(seat.machine.host == socket.gethostname() for seat in self._seats)

    def open(self, cancel: Cancel) -> None:
        try:
            self._survey(cancel)
            count = self._plan()
            with ThreadPoolExecutor(count) as threads:
                seats = list(threads.map(self._first_seat, [cancel] * count))
        except BaseException:
            self.close()
            raise
        seats.sort(key=lambda seat: seat.name)
        self.slots = [RaySlot(self, number, seat) for number, seat in enumerate(seats)]

    def reseat(self, slot: RaySlot, cancel: Cancel) -> None:
        """Where no worker has room, it takes turns with another slot: two never run in one seat at once."""
        try:
            with turn(self._lock, cancel):
                self._survey(cancel)
                hosts = [seat for seat in self._seats if seat.ready]
                seat = self._reserve(picky=bool(hosts))
                if not seat:
                    return self._lodge(slot, hosts)
            slot.seat, slot.guest = self._open(seat, cancel), False
        except RatchetError as error:
            raise Outage(str(error)) from error

    def close(self) -> None:
        seats, self._seats = self._seats, []
        with ThreadPoolExecutor(len(seats) or 1) as threads:
            list(threads.map(Seat.close, seats))
        if self._relay:
            self._relay.close()

    def _survey(self, cancel: Cancel) -> None:
        if not (self._relay and self._relay.alive):
            self._keep_only({})
            self._relay = Relay(self._steps.ray or "auto", self.folder / "ray.log", cancel)
        try:
            nodes = awaited(self._relay.send("nodes"), cancel)
        except Lost as error:
            raise Outage(f"Ray's head was lost ({error})") from error
        self._keep_only({node[0]: self._machines.get(node[0]) or Machine(*node) for node in nodes})

    def _keep_only(self, machines: dict[str, Machine]) -> None:
        self._machines = machines
        for seat in self._seats:
            if seat.machine.id not in machines:
                seat.dismiss()
        self._seats = [seat for seat in self._seats if not seat.lost]

    def _plan(self) -> int:
        self._with_gpus = any(machine.gpus for machine in self._machines.values())
        if not (places := sum(map(self._room, self._machines.values()))):
            raise SetupError("The Ray cluster has no worker with a CPU. Add one with `ray start --address`.")
        count = self._steps.slots or places
        self._each = math.ceil(count / places)
        return count

    def _room(self, machine: Machine) -> int:
        return self._each * (machine.gpus if self._with_gpus else machine.cpus > 0)

    def _first_seat(self, cancel: Cancel) -> Seat:
        failure = Outage("a worker was lost while the slots were made")
        while True:
            with self._lock:
                seat = self._reserve(picky=True)
            if not seat:
                raise failure
            try:
                return self._open(seat, cancel)
            except Lost as error:
                failure = error

    def _reserve(self, *, picky: bool) -> Seat | None:
        """On the emptiest worker that has room."""
        taken = Counter(seat.machine for seat in self._seats if not seat.lost)
        since = time.monotonic() - _SHUN_SECONDS if picky else math.inf
        free = [m for m in self._machines.values() if taken[m] < self._room(m) and m.failed_at < since]
        if not free or not self._relay:
            return None
        machine = min(free, key=lambda m: (taken[m] / self._room(m), m.failed_at, m.host))
        self._seats.append(seat := Seat(self._relay, machine, self._cargo))
        return seat

    def _open(self, seat: Seat, cancel: Cancel) -> Seat:
        cpus = seat.machine.cpus / self._room(seat.machine)
        try:
            seat.open(_share(cpus), _share(self._with_gpus / self._each), cancel)
        except (Outage, RatchetError):
            seat.machine.failed_at = time.monotonic()
            raise
        return seat

    def _lodge(self, slot: RaySlot, hosts: list[Seat]) -> None:
        if not hosts:
            raise Outage("the Ray cluster has no worker left")
        if slot.seat not in hosts:
            users = Counter(other.seat for other in self.slots)
            slot.seat, slot.guest = min(hosts, key=users.__getitem__), True


def _share(amount: float) -> float:
    """Ray takes whole numbers, and fractions of one to four places."""
    return math.floor(amount) or math.floor(amount * 10_000) / 10_000


def _folders(project: Project, setup: Path) -> tuple[str, str, set[str]]:
    """A run's folder on the workers lasts as long as its `setup` folder does here."""
    setup.mkdir(parents=True, exist_ok=True)
    if not (file := setup / _RUN_ID).exists() or not file.read_text():
        file.write_text(secrets.token_hex(6))
    runs = {found.read_text() for found in (file, *project.runs.glob(f"*/{setup.name}/{_RUN_ID}"))}
    origin = f"{socket.gethostname()}:{project.runs}".encode(errors="replace")
    return hashlib.sha256(origin).hexdigest()[:12], file.read_text(), runs
