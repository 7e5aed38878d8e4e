"""Watches what a command's threads do, by sampling Linux's /proc. The supervisor imports this, so keep it light.

A thread that waits for a core counts as busy, so other work on the machine does not look like a sleep.
"""

import os
import time

_SHORTEST_GAP, _COST_FACTOR, _SAMPLES = 0.003, 30, 400  # it takes at most a thirtieth of a core
_FILES_EVERY = 4  # samples
_GPUS = ("/dev/nvidia", "/dev/dri", "/dev/kfd", "/dev/dxg", "/dev/accel")
_MEMORY_LIMITS = {
    "": "/sys/fs/cgroup{}/memory.max",
    "memory": "/sys/fs/cgroup/memory{}/memory.limit_in_bytes",
}
# The places of fields in a thread's `stat`, counted from its state.
_USER_TICKS, _SYSTEM_TICKS, _NICE, _CORE, _POLICY = 11, 12, 16, 36, 38


def read(path: str) -> bytes:
    """Returns the start of a file, or nothing if it is gone."""
    try:
        file = os.open(path, os.O_RDONLY)
        try:
            return os.read(file, 16384)
        finally:
            os.close(file)
    except OSError:
        return b""


def possible() -> bool:
    """Checks whether this system lists the children of a process."""
    return os.path.exists(f"/proc/self/task/{os.getpid()}/children")


def cpu_seconds_so_far() -> float:
    """Returns the CPU time that the live processes below this one have used, or 0 where that is not shown."""
    return sum(int((read(f"{path}/schedstat") or b"0").split()[0]) for path in _threads()) / 1e9


class Watch:
    """Samples the threads below this process. `leader` is the command, and `core` is where it was pinned, if it was."""

    def __init__(self, leader: int, core: int | None) -> None:
        self._leader = leader
        self._core, self._own = core, _stat("/proc/self")
        self._room = _free_memory()
        self._began = self._last = time.monotonic()
        self.due = self._began + _SHORTEST_GAP
        self._cost = 0.0
        self._samples = 0
        self._busy: set[str] = set()
        self._ticks: dict[str, int] = {}
        self._idle = self._blocked = self._parallel = 0.0
        self._strayed = self._gpu = self._network = False

    def sample(self) -> None:
        """Looks at every thread, and takes what it finds for the whole time since the last look."""
        spent = time.process_time()
        # Work that passes from one process to another can slip through a single look.
        threads = self._look()
        if not _busy(threads):
            threads = self._look()
            if (
                _stat(f"/proc/{self._leader}")[:1] == [b"Z"]
                and len(_listed(f"/proc/{self._leader}/task")) < 2
            ):
                return  # the command has just ended, which is no sleep
        now, busy = time.monotonic(), _busy(threads)
        if not busy and any(fields[0] == b"D" for fields in threads.values()):
            self._blocked += now - self._last
        elif not busy:
            self._idle += now - self._last
        elif len(busy & self._busy) > 1:  # in two looks, since parent and child overlap at every fork
            self._parallel += now - self._last
        self._busy, self._last = busy, now
        self._samples += 1
        if self._samples % _FILES_EVERY == 0:
            for process in {path.partition("/task")[0] for path in threads}:
                self._look_at_files(process)
        self._cost += (time.process_time() - spent - self._cost) / min(self._samples, 8)
        gap = max(_SHORTEST_GAP, _COST_FACTOR * self._cost, (now - self._began) / _SAMPLES)
        self.due = now + gap * (0.5 + os.urandom(1)[0] / 256)  # uneven, so that no rhythm can hide a sleep

    @property
    def cpu_seconds(self) -> float:
        """Returns the CPU time that it saw. That includes processes which nobody waits for."""
        return sum(self._ticks.values()) / os.sysconf("SC_CLK_TCK")

    def findings(self, peak_bytes: int) -> dict[str, float | bool]:
        """Returns the fields of `records.Usage` that come from watching."""
        return {
            "idle_seconds": self._idle,
            "blocked_seconds": self._blocked,
            "parallel_seconds": self._parallel,
            "memory_share": peak_bytes / self._room,
            "gpu": self._gpu,
            "network": self._network,
            "strayed": self._strayed,
        }

    def _look(self) -> dict[str, list[bytes]]:
        threads = {path: fields for path in _threads() if (fields := _stat(path))}
        for path, fields in threads.items():
            self._ticks[path] = int(fields[_USER_TICKS]) + int(fields[_SYSTEM_TICKS])
            if self._core is not None and fields[0] == b"R":
                reranked = any(fields[at] != self._own[at] for at in (_NICE, _POLICY))
                self._strayed |= reranked or int(fields[_CORE]) != self._core
        return threads

    def _look_at_files(self, process: str) -> None:
        for number in _listed(f"{process}/fd"):
            try:
                target = os.readlink(path := f"{process}/fd/{number}")
                self._gpu |= target.startswith(_GPUS)
                if target.startswith("socket:"):
                    self._network |= os.getxattr(path, "system.sockprotoname").startswith((b"TCP", b"UDP"))
            except OSError:
                continue  # it has been closed


def _threads() -> list[str]:
    """Lists the folders in /proc of all threads below this process."""
    found = []
    processes = read(f"/proc/self/task/{os.getpid()}/children").decode().split()
    for process in processes:
        for thread in _listed(f"/proc/{process}/task"):
            found.append(path := f"/proc/{process}/task/{thread}")
            processes.extend(read(f"{path}/children").decode().split())
    return found


def _busy(threads: dict[str, list[bytes]]) -> set[str]:
    return {path for path, fields in threads.items() if fields[0] == b"R"}


def _stat(folder: str) -> list[bytes]:
    return read(f"{folder}/stat").rpartition(b")")[2].split()


def _listed(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _free_memory() -> int:
    """Returns the bytes that a command could take: what the machine has free, or its container's limit."""
    free = read("/proc/meminfo").partition(b"MemAvailable:")[2].split()[:1]
    return max(1, min([memory_limit(), *(int(size) * 1024 for size in free)]))


def memory_limit() -> int:
    """Returns the tightest limit of the control groups that this process is in, as a container's or a job's."""
    limits = [2**62]
    for line in read("/proc/self/cgroup").decode(errors="replace").splitlines():
        _, controller, group = line.split(":", 2)
        parts = group.rstrip("/").split("/")
        for end in range(1, len(parts) + 1) if controller in _MEMORY_LIMITS else ():
            if (text := read(_MEMORY_LIMITS[controller].format("/".join(parts[:end]))).strip()).isdigit():
                limits.append(int(text))
    return min(limits)
