"""Makes the repositories that the benchmarks of behaviour run in, and plays prepared changes through the daemon."""

import json
import subprocess
import sys
import tomllib
from pathlib import Path

import tomli_w

# Each candidate is the base with one prepared change, whatever was kept before it.
_AGENT = """\
import json, os, pathlib
title, files = json.load(open({path!r}))[int(os.environ["RATCHET_EXPERIMENT"]) - 1]
for name, text in files.items():
    pathlib.Path(name).write_text(text)
print("Hypothesis:", title)
"""


def sh(command, folder):
    done = subprocess.run(command, shell=True, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


def ratchet(root, *arguments):
    done = subprocess.run(
        [sys.executable, "-m", "ratchet", *map(str, arguments)], cwd=root, capture_output=True, text=True
    )
    assert done.returncode in (0, 3), done.stdout + done.stderr
    return done.stdout


def commit(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    sh(
        "git init -qb main && git add -A && git -c user.name=t -c user.email=t@localhost commit -qm start",
        root,
    )


def from_pypi(requirement, folder, files):
    """Return a repository of a library's source release and these files. Its .venv has pytest, and the library."""
    name = requirement.partition("==")[0]
    sh(
        f"{sys.executable} -m pip download -q --no-deps --no-binary {name} {requirement}"
        f" && tar --no-same-owner -xf {name}-*.gz",
        folder,
    )
    root = Path(folder, requirement.replace("==", "-"))
    commit(root, {".gitignore": ".venv\n*.egg-info\n__pycache__\n.coverage\n", **files})
    sh(
        f"{sys.executable} -m venv .venv && .venv/bin/pip install -q pytest pytest-cov -e . && git checkout -q .",
        root,
    )
    return root


def play(root, changes, *flags):
    """Run one experiment for each (title, {path: text}), and return their rows of the log."""
    base = {name: (root / name).read_text() for _, files in changes for name in files}
    (path := root.with_name(f"{root.name}.json")).write_text(
        json.dumps([(t, base | files) for t, files in changes])
    )
    (script := path.with_suffix(".py")).write_text(_AGENT.format(path=str(path)))
    table = tomllib.loads((root / "ratchet.toml").read_text())
    table |= {"agent": {"command": f'"$RATCHET_PYTHON" {script}'}, "team": {"repair": False}}
    (root / "ratchet.toml").write_text(tomli_w.dumps(table))
    ratchet(root, "run", "--experiments", len(changes), *flags)
    rows = json.loads(ratchet(root, "log", "--json"))[1:]
    for row in rows:
        print(f"{row['outcome']:10}{row['hypothesis']} | {row['reason']}", flush=True)
    return rows


def differs(row):
    return row["reason"].startswith("behaves differently")
