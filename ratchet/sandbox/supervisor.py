"""A small program that launches commands for one Runner, measures them, and ends all that they started.

Its standard input is a socket to the daemon. When that closes, for whatever reason, it ends everything.
"""

import marshal
import os
import select
import signal
import socket
import sys
import time

TYPE_CHECKING = False  # Importing `typing` would slow every start.
if TYPE_CHECKING:
    from typing import Any, NoReturn

    from ratchet.sandbox import landlock, sharing, watch
else:
    import landlock
    import sharing
    import watch

_LINUX = sys.platform == "linux"
_HANDSHAKE_FD = 3
_SECONDS_BETWEEN_SAMPLES = 0.05
_SPARE_SHARE = 0.05  # of the memory that a command could have, which it must leave to the rest of the machine


class ProcessTree:
    """Tracks the processes below this one. `leader` is the command, and `wake` is from `_watch_children`."""

    def __init__(self, leader: int, wake: int) -> None:
        self.leader, self.wake = leader, wake
        self.code: int | None = None
        self.peak_bytes = 0
        self.cpu_seconds = 0.0
        self.ended_at = 0.0
        self.out_of_memory = False

    def reap(self) -> bool:
        """Collects the children that have ended, and says whether any is left."""
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            self.peak_bytes = max(self.peak_bytes, usage.ru_maxrss * (1024 if _LINUX else 1))
            self.cpu_seconds += usage.ru_utime + usage.ru_stime
            if pid == self.leader and self.code is None:
                code = os.waitstatus_to_exitcode(status)
                self.code = code if code >= 0 else 128 - code
                self.ended_at = time.monotonic()

    def members(self) -> dict[int, int]:
        """Maps the id of each live process to its resident bytes. Outside Linux, orphans are found by their group."""
        import psutil

        found, sizes = {self.leader} if self.code is None else set(), {}
        try:
            found |= {process.pid for process in psutil.Process().children(recursive=True)}
            found |= {pid for pid in ([] if _LINUX else psutil.pids()) if _group_of(pid) == self.leader}
        except (psutil.Error, OSError):
            pass  # an outer sandbox refuses the list, and the command's own group must still be ended
        for pid in found:
            try:
                process = psutil.Process(pid)
                if _LINUX or process.status() != psutil.STATUS_ZOMBIE:  # on Linux, its threads may live on
                    sizes[pid] = process.memory_info().rss
            except (psutil.AccessDenied, OSError):
                sizes[pid] = 0
            except psutil.NoSuchProcess:
                continue
        return sizes

    def sample_memory(self, limit: int) -> None:
        """Raises the peak to what the processes use together now, and notes whether they have used up the memory.

        `limit` is that of the container or the job. Pages of files do not count against it, as they can be dropped.
        """
        members, free = self.members(), _free_memory()
        resident = sum(members.values())
        if resident > self.peak_bytes or _uses_up(resident, free, limit):
            shares = [_proportional_memory(pid, size) for pid, size in members.items()]
            self.peak_bytes = max(self.peak_bytes, sum(whole for whole, _ in shares))
            self.out_of_memory = _uses_up(sum(whole - of_files for whole, of_files in shares), free, limit)

    def wait_for_bubblewrap(self) -> None:
        """Gives bubblewrap a second to end what is left, which is cheaper than a search for it."""
        while self.code is not None and self.reap() and time.monotonic() < self.ended_at + 1:
            self.wait([], 0.1)

    def kill_all(self) -> None:
        """Kills what is left. That counts as the command's time, or work could hide in the background."""
        while self.reap() or not _LINUX:
            members = self.members()
            refused = [pid for pid in members if not _kill(pid)]
            if len(refused) == len(members) and (refused or not _LINUX):
                break
            self.ended_at = time.monotonic()
            self.wait([], 0.01)
        self.reap()

    def wait(self, files: list[int], seconds: float) -> list[int]:
        """Waits until a child ends, one of `files` is readable or the time is up. Returns the readable files."""
        ready: list[int] = select.select([self.wake, *files], [], [], max(seconds, 0))[0]
        if self.wake in ready:
            os.read(self.wake, 4096)
        return ready


def _kill(pid: int) -> bool:
    """Kills a process, and says whether that was permitted. Its group goes too, in case it has just forked."""
    try:
        if (group := os.getpgid(pid)) != os.getpgrp():
            os.killpg(group, signal.SIGKILL)
        os.kill(pid, signal.SIGKILL)
    except PermissionError:
        return False
    except ProcessLookupError:
        pass
    return True


def _group_of(pid: int) -> int | None:
    try:
        return os.getpgid(pid) if pid else None
    except OSError:
        return None


def _free_memory() -> int:
    import psutil

    return psutil.virtual_memory().available


def _uses_up(held: int, free: int, limit: int) -> bool:
    return held > (1 - _SPARE_SHARE) * min(held + free, limit)


def _proportional_memory(pid: int, resident: int) -> tuple[int, int]:
    """Returns a process's bytes, with shared pages divided among those that share them, and how many are of files."""
    words = watch.read(f"/proc/{pid}/smaps_rollup").split() if _LINUX else []
    whole, of_files = (
        int(words[words.index(key) + 1]) * 1024 if key in words else 0 for key in (b"Pss:", b"Pss_File:")
    )
    alive = not _LINUX or watch.read(f"/proc/{pid}/statm")[:1] not in (b"", b"0")
    return whole or resident * alive, of_files


def _volunteer_for_oom_killer() -> None:
    """Makes Linux end this process and its children before any other, if the memory runs out between two samples."""
    try:
        with open("/proc/self/oom_score_adj", "w") as file:
            file.write("1000")
    except OSError:
        return  # this system has no such file


def _exec_command(request: "dict[str, Any]", files: list[int]) -> "NoReturn":
    """Confines this forked process and replaces it with the command."""
    try:
        os.setsid()
        for number, file in enumerate(files):
            os.dup2(file, number)
        os.closerange(len(files), max(files) + 1)
        os.nice(request["nice"])
        _volunteer_for_oom_killer()
        if request["core"] is not None:
            sharing.pin(request["core"])
            padding = sharing.lay_out_memory(request["seed"])
            request["env"] |= padding
            if padding and os.geteuid() == 0 and (request["prefix"] or request["landlock"]):
                landlock.stop_regaining_capabilities()
        os.chdir(request["copy"])
        if request["landlock"]:
            landlock.confine(request["landlock"], request["trees"], request["network"])
        for name in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
            signal.signal(name, signal.SIG_DFL)
        # The first shell reports that confinement stands and waits for the clock, before any candidate runs.
        handshake = (
            f'echo >&{_HANDSHAKE_FD} && read _ <&{_HANDSHAKE_FD} && exec /bin/sh -c "$1" {_HANDSHAKE_FD}>&-'
        )
        words = [*request["prefix"], "/bin/sh", "-c", handshake, "sh", request["command"]]
        os.execve(words[0], words, request["env"])
    except (OSError, ValueError) as error:
        os.write(2, ascii(str(error))[1:-1].encode())
    finally:
        os._exit(1)


def _launch(request: "dict[str, Any]", files: list[int], wake: int) -> "dict[str, Any] | None":
    """Runs one command, and returns how it ended and what it used. Returns None if it never started.

    A fourth file is a socket to the supervisor of the command that shares this one's core.
    """
    partner = sharing.Partner(files.pop(), request["core"]) if len(files) > 3 else None
    ours, theirs = socket.socketpair()
    files.append(theirs.detach())
    tree = ProcessTree(os.fork() or _exec_command(request, files), wake)
    for file in files:
        os.close(file)
    with ours:
        started = ours in select.select([ours, sys.stdin], [], [], 120)[0] and ours.recv(1)
        confining = watch.cpu_seconds_so_far()
        if partner:
            partner.meet()
        watching = (
            watch.Watch(tree.leader, request["core"]) if request["watch"] and watch.possible() else None
        )
        start = time.monotonic()
        if started:
            ours.send(b"\n")
            _wait_for_command(tree, start + request["timeout"], request["memory_limit"], watching)
    timed_out = tree.code is None and not tree.out_of_memory
    if _LINUX and request["prefix"]:
        tree.wait_for_bubblewrap()
    tree.kill_all()
    if partner:
        partner.outlast()
    answer = {
        "code": 128 + signal.SIGKILL if tree.code is None else tree.code,
        "timed_out": timed_out,
        "out_of_memory": tree.out_of_memory,
        "wall_seconds": max(tree.ended_at - start, 0),
        "cpu_seconds": max(max(tree.cpu_seconds, watching.cpu_seconds if watching else 0) - confining, 0),
        "peak_memory_mb": tree.peak_bytes / 2**20,
        "seen": watching.findings(tree.peak_bytes) if watching else None,
    }
    return answer if started else None


def _wait_for_command(
    tree: ProcessTree, deadline: float, memory_limit: int, watching: watch.Watch | None
) -> None:
    """Samples memory and threads until the command ends, its time or memory is up, or the daemon closes the socket.

    A sample of a large command is dear, and so rare. One is also taken whenever the free memory has halved.
    """
    due, free = time.monotonic() + _SECONDS_BETWEEN_SAMPLES, None
    while tree.reap() and tree.code is None and (now := time.monotonic()) < deadline:
        if watching and now >= watching.due:
            watching.sample()
        if now >= due or (free and _free_memory() < free / 2):
            spent, free = time.process_time(), _free_memory()
            tree.sample_memory(memory_limit)
            if tree.out_of_memory:
                return
            due = now + max(_SECONDS_BETWEEN_SAMPLES, 50 * (time.process_time() - spent))
        look = watching.due if watching else now + _SECONDS_BETWEEN_SAMPLES
        if 0 in tree.wait([0], min(due, deadline, look) - time.monotonic()):
            return


def _watch_children() -> int:
    """Makes this process the parent of orphans. Returns a file that becomes readable when a child ends."""
    if _LINUX:
        landlock.adopt_orphans()
    wake, write = os.pipe()
    os.set_blocking(write, False)
    signal.set_wakeup_fd(write, warn_on_full_buffer=False)
    return wake


def _serve(wake: int) -> None:
    """Runs the daemon's requests one after another, until it closes the socket."""
    _free_memory()  # loads psutil before any command is timed, and after the fork, as macOS needs
    daemon = socket.socket(fileno=0)
    while True:
        size, files, _, _ = socket.recv_fds(daemon, 4, 4)
        if not size:
            return
        request = marshal.loads(daemon.recv(int.from_bytes(size), socket.MSG_WAITALL))
        try:
            answer = _launch(request, files, wake)
        finally:
            _unlink(request["unlink_after"])
        daemon.sendall(marshal.dumps(answer))


def _unlink(path: bytes) -> None:
    try:
        os.unlink(path)
    except OSError:
        return  # there is none, or the command removed it


def main() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    sys.path.append(sys.argv[1])  # where psutil is
    # A scheduler sends SIGTERM to every process of a job. This one stays to end those that ignore it.
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    wake = _watch_children()
    # Two processes, so that the outer one cleans up if the inner one is killed or stopped.
    if inner := os.fork():
        os.waitpid(inner, os.WUNTRACED)
        ProcessTree(inner, wake).kill_all()
    else:
        _serve(_watch_children())
    os._exit(0)


if __name__ == "__main__":
    main()
