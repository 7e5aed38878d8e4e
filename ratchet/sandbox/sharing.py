"""Lets two commands share one core on equal terms. The supervisor imports this, so keep it light."""

import ctypes
import os
import resource
import select
import socket
import struct
import sys

_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}
_KEEP_POLICY, _SLICE_NANOSECONDS = 8, 100_000
_ASK_PERSONALITY, _ADDR_NO_RANDOMIZE = 0xFFFFFFFF, 0x40000
_LEAST_STACK_GAP, _PAGES, _PAGE = 128 * 2**20, 2**16, 4096  # Linux maps memory below a gap for the stack


def pin(core: int) -> None:
    """Binds this process and its future children to the core, and asks for the shortest turns on it.

    The shorter the turns, the more alike is the machine that two commands meet. Linux before 6.12 ignores that.
    """
    os.sched_setaffinity(0, {core})
    if call := _SCHED_SETATTR.get(os.uname().machine):
        attributes = struct.pack("IIQiIQQQ", 48, 0, _KEEP_POLICY, os.nice(0), 0, _SLICE_NANOSECONDS, 0, 0)
        ctypes.CDLL(None).syscall(ctypes.c_long(call), ctypes.c_long(0), attributes, ctypes.c_long(0))


def lay_out_memory(seed: int) -> dict[bytes, bytes]:
    """Lets the seed, not the kernel, choose where this process's future programs have their libraries and data.

    Their addresses alone can change their speed by several percent. Two commands with one seed share that luck,
    and the next seed draws it anew. The limit on the stack moves the libraries and mapped memory. Returns an
    environment variable whose length moves the stack. Where the system forbids either call, the kernel chooses.
    """
    libc, (soft, hard) = ctypes.CDLL(None), resource.getrlimit(resource.RLIMIT_STACK)
    limit = max(soft, _LEAST_STACK_GAP) + seed // _PAGE % _PAGES * _PAGE
    if soft == resource.RLIM_INFINITY or (hard != resource.RLIM_INFINITY and limit > hard):
        return {}
    if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
        return {}  # each thread would reserve a stack as large as the limit
    if libc.personality(libc.personality(ctypes.c_ulong(_ASK_PERSONALITY)) | _ADDR_NO_RANDOMIZE) == -1:
        return {}
    resource.setrlimit(resource.RLIMIT_STACK, (limit, hard))
    return {b"RATCHET_PADDING": b"." * (seed % _PAGE)}


class Partner:
    """Keeps step with another supervisor, whose command shares a core with this one's."""

    def __init__(self, file: int, core: int) -> None:
        os.set_inheritable(file, False)
        self._socket, self._core = socket.socket(fileno=file), core
        self._present = True

    def meet(self) -> None:
        """Waits until the other command is ready to start, or will never be."""
        try:
            self._socket.send(b"\n")
            ready = select.select([self._socket, sys.stdin], [], [])[0]
            self._present = self._socket in ready and bool(self._socket.recv(1))
        except OSError:
            self._present = False

    def outlast(self) -> None:
        """Keeps the core busy until the other command has ended too.

        So each has half of the core from start to end, and its own clocks run slow by the same factor.
        """
        with self._socket:
            if self._present:
                self._socket.shutdown(socket.SHUT_WR)
                cores = os.sched_getaffinity(0)
                os.sched_setaffinity(0, {self._core})
                while not select.select([self._socket, sys.stdin], [], [], 0)[0]:
                    pass
                os.sched_setaffinity(0, cores)
