"""Which GPUs a slot gets, and which it guards. A script stands in for nvidia-smi."""

import contextlib
import os

import pytest

from ratchet.errors import SetupError
from ratchet.evaluation.gpus import VISIBLE, GpuGuard, devices_of
from tests.evaluation.rig import Rig

MIG = "<mig_device><index>{}</index><fb_memory_usage><total>100 MiB</total><used>{} MiB</used></fb_memory_usage></mig_device>"  # noqa: E501
NVIDIA_SMI = f"""#!/bin/sh
case $1 in
-L) echo "GPU 0: A100 (UUID: GPU-aaaa-0)
GPU 2: A100 (UUID: GPU-cccc-2)
  MIG 3g.20gb     Device  0: (UUID: MIG-free-0)
  MIG 3g.20gb     Device  1: (UUID: MIG-full-1)";;
-q) echo "<log><gpu><uuid>GPU-cccc-2</uuid>
<mig_devices>{MIG.format(0, 1)}{MIG.format(1, 93)}</mig_devices></gpu></log>";;
*) echo "0, GPU-aaaa-0, 950, 1000
1, GPU-bbbb-1, 0, 1000
2, GPU-cccc-2, [Insufficient Permissions], [Insufficient Permissions]
10, GPU-dddd-10, 990, 1000";;
esac
"""


@pytest.fixture
def inherit(monkeypatch):
    monkeypatch.delenv(VISIBLE, raising=False)
    return lambda devices: devices is None or monkeypatch.setenv(VISIBLE, devices)


@pytest.mark.parametrize(
    ("inherited", "gpus", "devices"),
    [
        (None, [0, 3], ["0", "3"]),
        ("4,5", [0, 1], ["4", "5"]),
        ("4, 5", [4, 5], ["4", "5"]),
        ("1,0", [0], ["1"]),
        ("1,2", [1, 2], ["1", "2"]),
        ("4,5,6,7", ["0,1", "2, 3"], ["4,5", "6,7"]),
        ("MIG-a,MIG-b", [1, "MIG-a"], ["MIG-b", "MIG-a"]),
        ("", [], []),
    ],
)
def test_an_index_counts_within_the_gpus_that_ratchet_was_given(inherit, inherited, gpus, devices):
    inherit(inherited)
    assert devices_of(gpus) == devices


@pytest.mark.parametrize(("inherited", "gpus"), [("5", [0, 1]), ("", [0]), ("4,5", [0, 5])])
def test_somebody_elses_gpu_is_refused(inherit, inherited, gpus):
    inherit(inherited)
    with pytest.raises(SetupError, match="somebody else's"):
        devices_of(gpus)


def test_each_of_gpus_is_a_slot_that_sees_that_gpu_alone(lab, inherit, monkeypatch):
    inherit("4,5")
    monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)
    lab.configure(evaluate={"gpus": [0, 1]})
    with contextlib.closing(Rig(lab)) as rig:
        assert [slot.name for slot in rig.slots] == ["gpu4", "gpu5"]
        seen = [rig.said(f"echo ${VISIBLE} $CUDA_DEVICE_ORDER", slot=slot) for slot in (0, 1)]
    assert seen == [["4 PCI_BUS_ID"], ["5 PCI_BUS_ID"]]


@pytest.mark.parametrize(
    ("own", "inherited", "env", "held"),
    [
        (None, None, {}, "95%"),
        (None, "1,0", {}, None),
        (None, "", {}, None),
        (None, "0", {VISIBLE: "1"}, None),
        ("1", None, {}, None),
        ("1,10", None, {}, "99%"),
        ("GPU-aa", None, {}, "95%"),
        ("GPU-bb", None, {}, None),
        ("MIG-full-1", None, {}, "93%"),
        (None, "MIG-fu", {}, "93%"),
        ("MIG-free-0", None, {}, None),
    ],
)
def test_the_guard_looks_at_the_device_that_is_used(
    tmp_path, monkeypatch, inherit, own, inherited, env, held
):
    (tmp_path / "nvidia-smi").write_text(NVIDIA_SMI)
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    inherit(inherited)
    obstacle = GpuGuard(own).obstacle(0.9, env)
    assert (obstacle and obstacle.split()[3]) == held
