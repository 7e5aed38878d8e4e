"""A policy as bubblewrap's mounts, using only options that version 0.4 has."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from ratchet.sandbox import links
from ratchet.sandbox.policy import Access, Policy, Rules, access, gpus, inside, moved, rules, unbent


@dataclass(frozen=True)
class _Mount:
    source: str
    access: Access


def workdir(policy: Policy) -> Path:
    return (policy.checkout if policy.checkout and policy.checkout.is_dir() else policy.copy).resolve()


def prepare(policy: Policy) -> list[str]:
    """Makes the mount points in the copy, and returns what goes before the command."""
    top = str(workdir(policy))
    mounts = _mounts(policy, top)
    for path, mount in mounts.items():
        if path != top and _holder(mounts, path) == top:
            links.make_mount_point(policy.copy, os.path.relpath(path, top), os.path.isdir(mount.source))
    words = [shutil.which("bwrap") or "bwrap", "--die-with-parent", "--new-session"]
    words += ["--unshare-pid", "--unshare-ipc", *([] if policy.network else ["--unshare-net"])]
    if os.geteuid() == 0:
        # Root still reads a project that another user owns, but cannot undo a mount.
        words += ["--cap-drop", "ALL", "--cap-add", "CAP_DAC_OVERRIDE"]
    return [*words, *_options(mounts), "--chdir", top, "--"]


def _options(mounts: dict[str, _Mount]) -> list[str]:
    words, last = [], []
    for path, mount in sorted(mounts.items()):
        if mount.access != "deny":
            words += ["--bind" if mount.access == "write" else "--ro-bind", mount.source, path]
        elif os.path.isdir(mount.source):
            words += ["--tmpfs", path]
            last += ["--remount-ro", path]
        else:
            words += ["--ro-bind", os.devnull, path]
        if path == "/":
            words += ["--proc", "/proc", "--dev", "/dev"]
            words += [word for gpu in gpus() for word in ("--dev-bind-try", gpu, gpu)]
    return words + last


def _mounts(policy: Policy, top: str) -> dict[str, _Mount]:
    copy = os.path.realpath(policy.copy)
    table = rules(policy, _sockets())
    del table[copy]
    mounts = {path: _Mount(path, given) for path, given in table.items() if _needed(table, path)}
    mounts[top] = _Mount(copy, "write")
    for path, mount in list(mounts.items()):
        if mount.access == "read" and _holder(mounts, path) == top and _filled(moved(path, top, copy)):
            del mounts[path]
    for name, source in _second_names(policy, table, top).items():
        mounts[name] = _Mount(source, access(table, source))
        below = (path for path in table if inside(path, source) and _needed(table, path))
        mounts |= {moved(path, source, name): _Mount(path, table[path]) for path in below}
    return mounts


def _needed(table: Rules, path: str) -> bool:
    """A denial within a denial is left out, since it would cover the copy's own `.git`.

    One that holds grants stays, so that their mount points do not litter the copy.
    """
    if table[path] != "deny" or access(table, os.path.dirname(path)) != "deny":
        return True
    return any(given != "deny" and inside(other, path) for other, given in table.items())


def _second_names(policy: Policy, table: Rules, top: str) -> dict[str, str]:
    """The links, and each grant that is named by a symlink which a mount would cover."""
    names = {}
    for path in unbent([*policy.readable, *policy.writable, *policy.links.values()], policy):
        if os.path.islink(path) and os.path.exists(path):
            name = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
            tracked = inside(name, top) and os.path.islink(moved(name, top, str(policy.copy)))
            if access(table, name) == "deny" and not tracked:
                names[name] = os.path.realpath(path)
    return names | {f"{top}/{name}": source for name, source in links.sources(policy).items()}


def _holder(mounts: dict[str, _Mount], path: str) -> str:
    path = os.path.dirname(path)
    return path if path in mounts else _holder(mounts, path)


def _filled(path: str) -> bool:
    """Whether the copy has its own. Something empty may be a mount point from the launch before."""
    try:
        return os.path.islink(path) or bool(
            os.listdir(path) if os.path.isdir(path) else os.stat(path).st_size
        )
    except OSError:
        return False


def _sockets() -> list[str]:
    """A read-only mount does not stop a connection, and these services would act for the caller."""
    services = "docker.sock docker containerd podman dbus systemd/private libvirt screen snapd.socket"
    return [
        *(f"/run/{name}" for name in services.split()),
        *(os.environ.get(name, "") for name in ("SSH_AUTH_SOCK", "XDG_RUNTIME_DIR")),
        os.environ.get("DOCKER_HOST", "").removeprefix("unix://"),
        f"/run/user/{os.getuid()}",
        f"/tmp/tmux-{os.getuid()}",
        "/tmp/.X11-unix",
    ]
