"""A real sshd and a real Slurm, and a line that can be cut. They exist only inside namespace.py."""

import contextlib
import itertools
import os
import socket
import subprocess
import threading
from pathlib import Path

import psutil

from tests.hosts import namespace
from tests.lab import wait

SSH_PORT = 2222
_user_ids = itertools.count(52000)
_SLURM = f"""
ClusterName=test
SlurmctldHost={namespace.HOST}
SlurmUser=root
StateSaveLocation=/run/slurm
SlurmdSpoolDir=/run/slurm/spool
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
MailProg=/bin/true
GresTypes=gpu
NodeName={namespace.HOST} CPUs=4 Gres=gpu:1
PartitionName=all Nodes=ALL Default=YES State=UP
"""


def output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


@contextlib.contextmanager
def _running(*command):
    assert namespace.inside(), "Services may start only inside the namespaces of tests/hosts/namespace.py."
    with open(f"/run/{Path(command[0]).name}.log", "w") as log:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    try:
        yield
    finally:
        process.terminate()
        process.wait()


def _append(path, line):
    with open(path, "a") as file:
        print(line, file=file)


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def sshd():
    """It prints a banner, and takes the key in /run/ssh/key or a password."""
    assert namespace.inside()
    (folder := Path("/run/ssh")).mkdir()
    for name in ("host", "key"):
        output("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name)
    (folder / "known").write_text(f"test {(folder / 'host.pub').read_text()}")
    (folder / "banner").write_text("Authorised use only.\n")
    (folder / "client").write_text("HostKeyAlias test\nHostName 127.0.0.1\nIdentitiesOnly yes\n")
    (folder / "server").write_text(
        f"ListenAddress 127.0.0.1:{SSH_PORT}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/key.pub\n"
        f"Banner {folder}/banner\nUsePAM no\nPidFile none\n"
    )
    _append("/etc/passwd", "sshd:*:51999:65534::/run/sshd:/usr/sbin/nologin")
    with _running("/usr/sbin/sshd", "-D", "-e", "-f", folder / "server"):
        wait(lambda: _listens(SSH_PORT))
        yield


class User:
    """Has an empty home on a disk of its own, and the system's Python."""

    def __init__(self, disk="2g"):
        assert namespace.inside()
        self.id = next(_user_ids)
        self.name, self.home = f"user{self.id}", Path(f"/run/user{self.id}")
        self.home.mkdir()
        output("mount", "-t", "tmpfs", "-o", f"size={disk},uid={self.id},mode=700", "tmpfs", self.home)
        _append("/etc/passwd", f"{self.name}:*:{self.id}:65534::{self.home}:/bin/bash")

    def ssh(self, options="", port=SSH_PORT, key="/run/ssh/key", known="/run/ssh/known"):
        files = f"-F /run/ssh/client -i {key} -o UserKnownHostsFile={known}"
        return f"ssh {files} {options} -p {port} {self.name}@gpu"

    def processes(self):
        """Those that ratchet has started. sshd itself stays for as long as it takes the line to be open."""
        found = (process.info for process in psutil.process_iter(["uids", "name", "status", "cmdline"]))
        live = (one for one in found if one["status"] != psutil.STATUS_ZOMBIE and one["name"] != "sshd")
        return [one["cmdline"] for one in live if one["uids"].real == self.id]


class Line:
    """Relays connections to sshd until they are cut."""

    def __init__(self):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port, self.open, self._abandoned = self._listener.getsockname()[1], [], []
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self, *, silently):
        """Cuts the oldest connection. If `silently`, only the client learns of it, as on a change of networks."""
        client, server = self.open.pop(0)
        self._abandoned += [server] * silently
        for end in (client,) if silently else (client, server):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        while True:
            ends = self._listener.accept()[0], socket.create_connection(("127.0.0.1", SSH_PORT))
            self.open.append(ends)
            for source, sink in (ends, ends[::-1]):
                threading.Thread(target=self._relay, args=(source, sink, ends), daemon=True).start()

    def _relay(self, source, sink, ends):
        with contextlib.suppress(OSError):
            while data := source.recv(2**16):
                sink.sendall(data)
        with contextlib.suppress(OSError):
            if sink not in self._abandoned:
                sink.shutdown(socket.SHUT_RDWR)
        with contextlib.suppress(ValueError):
            self.open.remove(ends)


@contextlib.contextmanager
def slurm():
    """One node, with one GPU that exists only in Slurm's books."""
    assert namespace.inside()
    for folder in ("/etc/slurm", "/run/slurm/spool"):
        os.makedirs(folder, exist_ok=True)
    Path("/etc/slurm/slurm.conf").write_text(_SLURM)
    Path("/etc/slurm/gres.conf").write_text("Name=gpu File=/dev/null\n")
    output("mungekey", "--keyfile=/run/munge/key")
    munge = ("--key-file=/run/munge/key", "--seed-file=/run/munge/seed")
    with contextlib.ExitStack() as stack:
        stack.enter_context(_running("munged", "--foreground", *munge))
        wait(Path("/run/munge/munge.socket.2").exists)
        stack.enter_context(_running("slurmctld", "-D"))
        stack.enter_context(_running("slurmd", "-D"))
        wait(lambda: _listens(6817) and output("sinfo", "-h", "-o", "%T") == "idle")
        yield


def jobs(*states):
    """The ids of the jobs in Slurm's queue."""
    return output("squeue", "-h", "-o", "%i", *(f"--states={state}" for state in states)).split()
