"""The code that a Mac takes, run on whatever system this is. Nothing here runs sandbox-exec."""

import os
import sys
from contextlib import closing

import pytest

from ratchet.cancel import Cancel
from ratchet.sandbox import Level, Policy, Runner, how_to_confine, runner, seatbelt
from tests.evaluation.rig import sleeper
from tests.lab import wait

# psutil is loaded as it is for this system. The supervisor itself then neither reads /proc nor adopts orphans.
AS_ON_A_MAC = """
import sys
sys.path += [{folder!r}, sys.argv[1]]
import psutil
def refuse(*_, **__):
    raise PermissionError
if {refused}:
    psutil.pids = psutil.Process.children = refuse
sys.platform = "darwin"
import supervisor, watch
watch.read, watch.possible = refuse, lambda: False
watch.cpu_seconds_so_far = lambda: 0.0
supervisor.main()
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    def run(command, *, refused=False, timeout=120, env=None):
        program = AS_ON_A_MAC.format(folder=os.path.dirname(runner.__file__), refused=refused)
        (tmp_path / "mac.py").write_text(program)
        monkeypatch.setattr(runner, "_SUPERVISOR", tmp_path / "mac.py")
        said, policy, env = [], Policy(tmp_path / "copy", None), {"PATH": os.defpath, **(env or {})}
        with closing(Runner(Level.NONE)) as one:
            finished = one.run(
                command, policy, env, timeout=timeout, cancel=Cancel(), output=said.append, watch=True
            )
        return finished, b"".join(said).decode()

    return run


@pytest.mark.parametrize("refused", [False, True])
def test_a_timeout_ends_the_step_and_its_orphans_even_if_processes_cannot_be_listed(run, refused):
    sleep, sleeping = sleeper()
    finished, _ = run(f"({sleep} &); {sleep}", refused=refused, timeout=0.5)
    assert finished.timed_out and finished.usage is None
    wait(lambda: not sleeping())


def test_orphans_end_with_a_step_that_succeeds(run):
    sleep, sleeping = sleeper()
    assert run(f"({sleep} &)")[0].code == 0
    wait(lambda: not sleeping())


def test_memory_adds_up_without_proc(run):
    hold = f"{sys.executable} -S -c 'import time; held = b\"x\" * 40_000_000; time.sleep({{0}})'"
    assert any(
        run(f"{hold} & {hold}; wait".format(seconds))[0].peak_memory_mb > 76 for seconds in (0.3, 3, 20)
    )


def test_the_loaders_variables_are_set_again_behind_the_shell():
    command = runner._with_loader_variables(
        "python train.py", {"DYLD_LIBRARY_PATH": "/my libs", "HOME": "/h"}
    )
    assert command == "export DYLD_LIBRARY_PATH='/my libs'; python train.py"


def test_the_advice_on_a_mac_is_not_bubblewrap(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    assert "sandbox-exec" in how_to_confine() and "bubblewrap" not in how_to_confine()


@pytest.mark.parametrize("keychain", [False, True])
def test_the_profile_denies_by_default_and_only_an_agent_reaches_the_keychain(
    tmp_path, monkeypatch, keychain
):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("Keychains", "Cookies"):
        (tmp_path / "Library" / name).mkdir(parents=True)
    *words, profile = seatbelt.prefix(Policy(tmp_path / "copy", None, network=True, keychain=keychain))
    names = {os.path.basename(path): name for name, _, path in (word.partition("=") for word in words)}
    assert profile.splitlines()[1] == "(deny default)"
    assert f'(deny file-read-data file-read-xattr (subpath (param "{names["Cookies"]}")))' in profile
    assert ("Keychains" not in names, "com.apple.SecurityServer" in profile) == (keychain, keychain)
