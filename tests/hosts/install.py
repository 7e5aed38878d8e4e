"""Unpacks Debian's sshd, Slurm and munge into .cache/hosts, beside wheels for the hosts' workers.

Nothing is installed on this machine, so no service starts. namespace.py lays the files over /usr.
"""

import shutil
import subprocess
import sys
from pathlib import Path

from ratchet.evaluation.launch.bundle import NEEDS

FOLDER = Path(__file__).parents[2] / ".cache" / "hosts"
PACKAGES = (
    "openssh-server",
    "openssh-client",
    "slurmctld",
    "slurmd",
    "slurm-client",
    "munge",
    "python3-venv",
    "iproute2",
)


def main():
    done, wanted = FOLDER / "done", repr((PACKAGES, NEEDS))
    if done.exists() and done.read_text() == wanted:
        return
    shutil.rmtree(FOLDER, ignore_errors=True)
    (FOLDER / "debs/partial").mkdir(parents=True)
    subprocess.run(["apt-get", "update", "-qq"], check=True)
    only = (
        "--download-only",
        "--no-install-recommends",
        "--no-upgrade",
        "-o",
        f"Dir::Cache::archives={FOLDER}/debs",
    )
    subprocess.run(["apt-get", "install", "-y", "-qq", *only, *PACKAGES], check=True)
    (FOLDER / "root/usr").mkdir(parents=True)
    for package in FOLDER.glob("debs/*.deb"):
        subprocess.run(["dpkg", "-x", package, FOLDER / "root"], check=True)
    for daemon in FOLDER.glob("root/usr/sbin/*-wlm"):  # as the packages' own scripts would
        daemon.with_name(daemon.name.removesuffix("-wlm")).symlink_to(daemon.name)
    python = FOLDER / "root/usr/bin/python3"
    download = ("pip", "--python", python if python.exists() else "/usr/bin/python3", "download", "-q")
    subprocess.run([sys.executable, "-m", *download, "-d", FOLDER / "wheels", *NEEDS], check=True)
    done.write_text(wanted)


if __name__ == "__main__":
    main()
