"""Confines the calling process with Landlock and seccomp. The supervisor imports this, so keep it light."""

import ctypes
import errno
import os
import stat
import struct

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 2, 4, 8
_MAKE_DEVICES = 1 << 6 | 1 << 11
_REFER, _TRUNCATE, _RESOLVE_UNIX = 1 << 13, 1 << 14, 1 << 16
# Before ABI 2 (Linux 5.19) no file can be renamed into another folder, which breaks some build tools.
_SINCE_ABI = {1: _REFER - 1, 2: _REFER, 3: _TRUNCATE, 9: _RESOLVE_UNIX}
_ON_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _RESOLVE_UNIX
_RIGHTS = {b"deny": 0, b"read": _EXECUTE | _READ_FILE | _READ_DIR, b"write": ~_MAKE_DEVICES}
_SCOPE_SOCKETS_AND_SIGNALS = 3
_PR_SET_SECCOMP, _PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 22, 36, 38
_PR_CAPBSET_DROP, _CAP_DAC_OVERRIDE = 24, 1
_CAPABILITIES_HEADER = struct.pack("Ii", 0x20080522, 0)
_ARCH_AND_SOCKET_CALL = {"x86_64": (0xC000003E, 41), "aarch64": (0xC00000B7, 198)}
_IO_URING_SETUP = 425

_libc = ctypes.CDLL(None, use_errno=True)


def adopt_orphans() -> None:
    """Makes this process the parent of any descendant whose own parent ends."""
    _call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def confine(table: dict[bytes, bytes], trees: list[bytes], network: bool) -> None:
    """Enforces the table of rules on this process. `trees` are the copy and the checkout."""
    abi = _call("syscall", _CREATE_RULESET, 0, 0, 1)
    handled = sum(rights for since, rights in _SINCE_ABI.items() if abi >= since)
    attributes = struct.pack("QQQ", handled, 0, _SCOPE_SOCKETS_AND_SIGNALS if abi >= 6 else 0)
    ruleset = _call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)
    for path, rights in _grants({path: _RIGHTS[word] & handled for path, word in table.items()}, trees):
        _allow(ruleset, path, rights)
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _call("syscall", _RESTRICT_SELF, ruleset, 0)
    _drop_capabilities()
    if not network:
        _forbid_sockets()


def _grants(table: dict[bytes, int], trees: list[bytes]) -> list[tuple[bytes, int]]:
    """Turns the table into Landlock's rules, which can only allow, and which reach all that is below a path.

    So a folder that contains a stricter rule is not granted whole: each of its entries is. A command
    cannot add an entry to such a folder, nor replace one by a rename, so `writable` should name a subfolder.
    """
    limits: dict[bytes, int] = {}
    for path, rights in table.items():
        for parent in _parents(path):
            limits[parent] = limits.get(parent, -1) & rights
    # Imports need to list a folder. That shows the names in denied ones below it, so not above the trees.
    unlisted = {parent for tree in trees for parent in _parents(tree)}
    grants, pending = [], list(table.items())
    while pending:
        path, rights = pending.pop()
        allowed = rights & limits.get(path, -1)
        grants.append((path, allowed if path in unlisted else allowed | rights & _READ_DIR))
        if allowed != rights:
            pending += [(entry, rights) for entry in _entries(path) if entry not in table]
    return [(path, rights) for path, rights in grants if rights]


def _parents(path: bytes) -> list[bytes]:
    parts = path.rstrip(b"/").split(b"/")
    return [b"/".join(parts[:end]) or b"/" for end in range(1, len(parts))]


def _entries(folder: bytes) -> list[bytes]:
    try:
        with os.scandir(folder) as entries:
            return [entry.path for entry in entries if not entry.is_symlink()]
    except OSError:
        return []


def _allow(ruleset: int, path: bytes, rights: int) -> None:
    try:
        file = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    except OSError:
        return
    if not stat.S_ISDIR(os.fstat(file).st_mode):
        rights &= _ON_FILES
    # A rule that the kernel refuses, as on a namespace file, only leaves its path denied.
    _libc.syscall(_ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, file), 0)
    os.close(file)


def _drop_capabilities() -> None:
    """Drops all capabilities but one, with which root still reads a project that another user owns."""
    kept = _capabilities()[1] & 1 << _CAP_DAC_OVERRIDE
    _call("capset", _CAPABILITIES_HEADER, struct.pack("6I", kept, kept, 0, 0, 0, 0))


def stop_regaining_capabilities() -> None:
    """Makes root's programs inherit their capabilities, where they would take them anew from the bounding set.

    Once a sandbox has dropped some, Linux sees each start of a program as a bid for more, and answers that with
    random addresses in memory.
    """
    effective, permitted, _, high_effective, high_permitted, _ = _capabilities()
    sets = struct.pack("6I", effective, permitted, permitted, high_effective, high_permitted, high_permitted)
    if _libc.capset(_CAPABILITIES_HEADER, sets) == 0:
        for capability in set(range(64)) - {_CAP_DAC_OVERRIDE}:  # the one that a sandbox leaves
            _libc.prctl(*map(ctypes.c_long, (_PR_CAPBSET_DROP, capability, 0, 0, 0)))


def _capabilities() -> tuple[int, ...]:
    """Returns the effective, permitted and inheritable sets of the first 32 capabilities, then of the rest."""
    held = ctypes.create_string_buffer(24)
    _call("capget", _CAPABILITIES_HEADER, ctypes.addressof(held))
    return struct.unpack("6I", held.raw)


def _forbid_sockets() -> None:
    """Blocks network sockets with seccomp. Landlock cannot before Linux 6.7, and mostly not for UDP."""
    if os.uname().machine not in _ARCH_AND_SOCKET_CALL:
        raise OSError(errno.ENOSYS, "no network filter for this processor")
    arch, socket_call = _ARCH_AND_SOCKET_CALL[os.uname().machine]
    load, if_equal, if_at_least, answer = 0x20, 0x15, 0x35, 0x06
    program = [  # operation, steps to skip if true, steps to skip if false, operand
        (load, 0, 0, 4),
        (if_equal, 0, 9, arch),
        (load, 0, 0, 0),
        (if_at_least, 7, 0, 0x40000000),  # the x32 calls
        (if_equal, 6, 0, _IO_URING_SETUP),  # it can make sockets too
        (if_equal, 0, 4, socket_call),
        (load, 0, 0, 16),
        (if_equal, 2, 0, 1),  # AF_UNIX
        (if_equal, 1, 0, 16),  # AF_NETLINK
        (answer, 0, 0, 0x50000 | errno.ENETUNREACH),
        (answer, 0, 0, 0x7FFF0000),
        (answer, 0, 0, 0x50000 | errno.ENOSYS),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    _call("prctl", _PR_SET_SECCOMP, 2, struct.pack("HP", len(program), ctypes.addressof(code)), 0, 0)


def _call(name: str, *arguments: int | bytes) -> int:
    result: int = getattr(_libc, name)(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
    return result
