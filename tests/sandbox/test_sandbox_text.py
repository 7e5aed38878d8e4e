"""The parts of the sandbox that launch nothing: the environment, the log, the advice, the macOS profile."""

import random
from pathlib import Path

import pytest

from ratchet.sandbox import CappedLog, Level, Policy, advice, cache_environment, environment, seatbelt

COPY = Path("/somewhere/copy")


def seen(monkeypatch, name, value, secrets=()):
    monkeypatch.setenv(name, value)
    return environment(Policy(COPY, None), COPY, secrets).get(name)


@pytest.mark.parametrize(
    "name",
    [
        "OPENAI_API_KEY",
        "HF_TOKEN",
        "AWS_ACCESS_KEY_ID",
        "PGPASSWORD",
        "SSH_AUTH_SOCK",
        "my_apikey",
        "GIT_DIR",
    ],
)
def test_keys_are_passed_only_if_named(monkeypatch, name):
    assert seen(monkeypatch, name, "dummy") is None
    assert seen(monkeypatch, name, "dummy", [name]) == "dummy"


@pytest.mark.parametrize(
    "name", ["TOKENIZERS_PARALLELISM", "MAX_TOKENS", "GIT_AUTHOR_NAME", "MONKEY", "PATH"]
)
def test_lookalikes_are_passed(monkeypatch, name):
    assert seen(monkeypatch, name, "1") == "1"


@pytest.mark.parametrize(
    ("url", "left"),
    [
        ("postgres://me:p@ss@db.test/x", "postgres://db.test/x"),
        ("https://dummy@a.test/x https://b.test/@y", "https://a.test/x https://b.test/@y"),
        ("https://a.test/?access_token=dummy&b=1", "https://a.test/?&b=1"),
        ("ssh://git@a.test:22/x", "ssh://git@a.test:22/x"),
    ],
)
def test_urls_lose_their_credentials(monkeypatch, url, left):
    assert seen(monkeypatch, "SOME_URL", url) == left


def test_paths_into_the_checkout_and_the_setup_tree_lead_to_the_copy(tmp_path, monkeypatch):
    setup = tmp_path / "runs/setup"
    site = setup / ".venv/lib/python3.12/site-packages"
    site.mkdir(parents=True)
    (setup / ".venv/pyvenv.cfg").touch()
    (site / "a.pth").write_text(f"# note\nimport os\n{setup}/src\n/elsewhere\ninner\n{tmp_path}-other\n")
    (site / "__editable___b_finder.py").write_text(f"MAPPING = {{'n.b': '{tmp_path}/libs/n/b'}}")
    (site / "_editable_impl_c.py").write_text(f"F.map_module('c', '{tmp_path}/c/__init__.py')")
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}/tools:/kept:relative")
    policy = Policy(COPY, tmp_path, {".venv": setup / ".venv"})
    env = environment(policy, COPY, (), [setup])
    assert env["PYTHONPATH"] == f"{COPY}/tools:/kept:relative:{COPY}/src:{COPY}/libs:{COPY}"
    assert (env["UV_NO_SYNC"], env["PWD"]) == ("1", str(COPY))


def test_caches_that_hard_link_are_private():
    env = cache_environment(Path("/lasting"), Path("/private"))
    assert env["UV_CACHE_DIR"].startswith("/private/") and env["TRITON_CACHE_DIR"].startswith("/lasting/")
    assert not {"XDG_CACHE_HOME", "HF_HOME"} & env.keys()


@pytest.mark.parametrize("size", [0, 50, 100, 101, 5000])
def test_a_log_keeps_its_start_and_end(tmp_path, size):
    dice = random.Random(size)
    data, path, written = dice.randbytes(size), tmp_path / "logs/log", 0
    log = CappedLog(path, 100)
    while written < size:
        log.write(data[written : (written := written + dice.randrange(120))])
    assert path.read_bytes() == data[:50]
    log.close()
    note = f"\n[... {size - 100:,} bytes left out ...]\n".encode()
    assert path.read_bytes() == (data if size <= 100 else data[:50] + note + data[-50:])
    assert log.text() == path.read_bytes().decode(errors="replace")


@pytest.mark.parametrize(
    ("log", "words"),
    [
        ("OSError: [Errno 30] Read-only file system: '/home/a b/x'", ["sandbox.writable", "/home/a b/x"]),
        ("/bin/sh: 1: cannot create /data/x: Permission denied", ["sandbox.writable", "/data/x:"]),
        ("socket.gaierror: [Errno -3] Temporary failure in name resolution", ["sandbox.network"]),
        ("KeyError: 'DUMMY_API_KEY'", ["sandbox.secrets", "DUMMY_API_KEY"]),
        ("/bin/sh: 1: .venv/bin/python: not found", ["`link`"]),
    ],
)
def test_advice_names_the_setting(monkeypatch, log, words):
    monkeypatch.setenv("DUMMY_API_KEY", "dummy")
    assert all(word in advice(log, Level.LANDLOCK) for word in words)


def test_no_advice_where_confinement_is_not_the_cause():
    assert advice("KeyError: 'NEVER_SET_KEY'\nZeroDivisionError", Level.BUBBLEWRAP) is None
    assert advice("Permission denied: '/x'\nNetwork is unreachable", Level.NONE) is None


def test_the_macos_profile_puts_the_specific_rule_last(tmp_path):
    checkout = tmp_path / 'a "repo"'
    (checkout / "copy").mkdir(parents=True)
    *words, profile = seatbelt.prefix(Policy(checkout / "copy", checkout))
    names = {path: name for name, _, path in (word.partition("=") for word in words)}
    denial = profile.index(
        f'(deny file-read-data file-read-xattr (subpath (param "{names[str(checkout)]}")))'
    )
    copy = names[f"{checkout}/copy"]
    assert denial < profile.index(f'(allow file-read-data file-read-xattr (subpath (param "{copy}")))')
    assert profile.count("(") == profile.count(")") and "remote ip" not in profile
