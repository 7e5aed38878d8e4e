"""Works out which GPUs a slot gets, and asks nvidia-smi whether other programs are using them."""

import os
import re
import shutil
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from xml.etree import ElementTree

from ratchet.errors import SetupError

VISIBLE = "CUDA_VISIBLE_DEVICES"
_QUERY = ("--query-gpu=index,uuid,memory.used,memory.total", "--format=csv,noheader,nounits")
_LISTED = re.compile(r"GPU \d+:.*\(UUID: (?P<gpu>\S+)\)|Device\s+(?P<index>\d+):\s*\(UUID: (?P<mig>\S+)\)")
_SECONDS_BETWEEN_QUERIES = 5.0  # while a GPU is free; nvidia-smi is slow beside a short evaluation


def devices_of(gpus: Sequence[int | str]) -> list[str]:
    """Returns CUDA_VISIBLE_DEVICES for each entry of `evaluate.gpus`.

    If ratchet was itself given only some GPUs, as by Slurm, an index counts within those. Numbers too high for that
    must all be among them, and then name them.
    """
    entries = [_names(str(gpu)) for gpu in gpus]
    numbers = {name for entry in entries for name in entry if name.isdecimal()}
    given = _names(os.environ.get(VISIBLE, ""))
    by_place = {str(place): name for place, name in enumerate(given)}
    if VISIBLE in os.environ and numbers <= by_place.keys():
        entries = [[by_place.get(name, name) for name in entry] for entry in entries]
    elif VISIBLE in os.environ and not numbers <= set(given):
        raise SetupError(
            f'`gpus` is {list(gpus)}, but {VISIBLE} is "{os.environ[VISIBLE]}", and the other GPUs may be somebody '
            "else's. Count from 0 within that variable, or unset it."
        )
    return [",".join(entry) for entry in entries]


class GpuGuard:
    def __init__(self, gpus: str | None) -> None:
        """`gpus` is the slot's CUDA_VISIBLE_DEVICES, or None if the slot inherits that variable."""
        self._gpus = gpus
        self._nvidia_smi = shutil.which("nvidia-smi")
        self._next_query = 0.0

    def obstacle(self, allowed_share: float, env: Mapping[str, str]) -> str | None:
        """Says so if a GPU is too full. Call it while the slot is idle, so that the memory is not its own.

        It guards each GPU that the slot was given, or else the first that steps with `env` see, as CUDA's default.
        """
        if not self._nvidia_smi or time.monotonic() < self._next_query:
            return None
        inherited = _names(env.get(VISIBLE, os.environ.get(VISIBLE, "0")))[:1]
        names = inherited if self._gpus is None else _names(self._gpus)
        if (used := max(_memory_shares(self._nvidia_smi, names), default=0.0)) > allowed_share:
            return (
                f"other processes hold {used:.0%} of the GPU's memory "
                "(set `guards.gpu_memory = 1` if the steps do not need it)"
            )
        self._next_query = time.monotonic() + _SECONDS_BETWEEN_QUERIES
        return None


def _names(devices: str) -> list[str]:
    return [name.strip() for name in devices.split(",") if name.strip()]


def _memory_shares(nvidia_smi: str, names: Sequence[str]) -> list[float]:
    """Returns how full these devices are. A name is an index, or the start of a GPU's or a MIG device's UUID."""
    shares: dict[str, float] = {}
    for line in _ask(nvidia_smi, *_QUERY).splitlines():
        with suppress(ValueError, ZeroDivisionError):  # it does not report its memory
            index, uuid, used, total = map(str.strip, line.split(","))
            shares[index] = shares[uuid] = float(used) / float(total)
    if any(name.startswith("MIG-") for name in names):
        shares |= _mig_shares(nvidia_smi, shares)
    return [
        share
        for key, share in shares.items()
        if any(key == name or (not name.isdecimal() and key.startswith(name)) for name in names)
    ]


def _mig_shares(nvidia_smi: str, of_gpus: Mapping[str, float]) -> dict[str, float]:
    """Returns how full each MIG device is, by its UUID. One that does not tell counts as full as its GPU."""
    by_place, shares, gpu = {}, {}, ""
    with suppress(ElementTree.ParseError, ValueError, IndexError, ZeroDivisionError):
        for parent in ElementTree.fromstring(_ask(nvidia_smi, "-q", "-x")).iter("gpu"):
            for device in parent.iter("mig_device"):
                used, total = (
                    device.findtext(f"fb_memory_usage/{key}", "").split()[0] for key in ("used", "total")
                )
                by_place[parent.findtext("uuid"), device.findtext("index")] = float(used) / float(total)
    for found in _LISTED.finditer(_ask(nvidia_smi, "-L")):
        gpu = found["gpu"] or gpu
        if found["mig"]:
            shares[found["mig"]] = by_place.get((gpu, found["index"]), of_gpus.get(gpu, 0.0))
    return shares


def _ask(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=20).stdout
    except (subprocess.SubprocessError, OSError):
        return ""
