"""Runs a command in namespaces that reach nothing but their own loopback, where sshd and Slurm may be started.

    python -m tests.hosts.namespace COMMAND...

It needs root, since those log in other users. /etc, /run and HOME are private, and everything ends with the command.
"""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

from tests import cluster
from tests.hosts.install import FOLDER

HOST = "node1"
_OUTER = "RATCHET_TEST_OUTER_NETWORK"
_UNSHARE = (
    "unshare",
    "--net",
    "--mount",
    "--uts",
    "--ipc",
    "--pid",
    "--fork",
    "--kill-child",
    "--mount-proc",
)
_FURNISH = f"""
set -e
mount -t tmpfs -o mode=755 tmpfs /run; mkdir /run/etc /run/work /run/sshd /run/home /run/munge
mount -t overlay -o lowerdir=/etc,upperdir=/run/etc,workdir=/run/work overlay /etc
mount -t overlay -o "lowerdir=$0/root/usr:/usr" overlay /usr
cp -r "$0/wheels" /run/wheels; printf '[global]\\nno-index = true\\nfind-links = /run/wheels\\n' > /etc/pip.conf
ip link set lo up; ip address add 127.0.0.2/8 dev lo  # glibc finds no name while 127.0.0.1 is the only address
hostname {HOST}; rm /etc/hosts; echo "127.0.0.1 localhost {HOST}" > /etc/hosts
"$@"
"""


def inside():
    """Whether this process may start those services. It goes by the kernel's word, not only by a variable."""
    if os.environ.get(_OUTER, _network()) == _network():
        return False
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    return not routes and [name for _, name in socket.if_nameindex() if cluster.is_up(name)] == ["lo"]


def _network():
    return os.readlink("/proc/self/ns/net") if sys.platform == "linux" else ""


def main():
    if os.geteuid() or not shutil.which("unshare"):
        return "These trials need root on Debian or Ubuntu."
    env = {name: text for name, text in os.environ.items() if not name.upper().endswith("_PROXY")}
    env = {
        name: text for name, text in env.items() if not name.startswith(("XDG_", "SSH_", "SLURM_", "PIP_"))
    }
    env |= {_OUTER: _network(), "HOME": "/run/home", "PATH": f"{env['PATH']}:/usr/sbin"}
    return subprocess.run([*_UNSHARE, "sh", "-c", _FURNISH, FOLDER, *sys.argv[1:]], env=env).returncode


if __name__ == "__main__":
    sys.exit(main())
