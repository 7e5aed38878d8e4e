"""Commands, a clean log and a small script for the tests of import, export and apply."""

import subprocess
from contextlib import chdir

from click.testing import CliRunner

from ratchet.cli import main

CLEAN = """\
commit	val_bpb	memory_gb	status	description
baseline	1.500000	44.0	keep	baseline
a1b2c3d	1.400000	43.9	keep	halve the batch, twice; naïve 试验
b2c3d4e	1.450000	60.2	discard	add 5% warmup
c3d4e5f	0.000000	0.0	crash	twice the width
1234567	1.250000	60.2	keep	a longer cooldown
"""
BRANCH = "ratchet-applied/night"


def ratchet(folder, *arguments, code=0, **options):
    with chdir(folder):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **options)
    assert result.exit_code == code, result.output
    return result


def git(root, *arguments):
    settings = ("-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false")
    done = subprocess.run(["git", *settings, *map(str, arguments)], cwd=root, check=True, capture_output=True)
    return done.stdout.decode().strip()


def script(lr=1, width=1, depth=1):
    return f"LR = {lr}\nWIDTH = {width}\nDEPTH = {depth}\n"


def commit(root, text):
    (root / "train.py").write_bytes(text.encode())
    git(root, "commit", "-qam", "Go on")


def applied(root, branch=BRANCH):
    return git(root, "show", f"{branch}:train.py") + "\n"
