"""Freezes a small run, its bundle and their JSON, as one release of ratchet makes them.

    python tests/frozen/make_run.py RELEASE_SOURCE tests/frozen/run-NAME

RELEASE_SOURCE is a checkout of that release. tests/store/test_frozen_runs.py tests every `run-*` folder.
Make a folder once for each release, and never change it afterwards.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

EXPERIMENTS = 7
FILES = {
    "program.md": "Lower the loss.\n",
    "playground/model.sh": "A=1000\nB=0\n",
    "prepare/run.sh": """. playground/model.sh
noise=$((RATCHET_SEED % 1100 + RATCHET_SEED / 1100 % 1100 - 1100))
echo "$((100 * (A + B) + noise))e-2" > "$RATCHET_OUT/loss"
echo "steps: 20"
""",
    "prepare/score.sh": 'echo "loss: $(cat "$RATCHET_OUT/loss")"\n',
    "prepare/agent.sh": """put() {
  sed "s/^$1=.*/$1=$2/" playground/model.sh > "$TMPDIR/model"
  cat "$TMPDIR/model" > playground/model.sh
  echo "Hypothesis: set $1 to $2"
}
case $RATCHET_EXPERIMENT in
1) put A 900 ;;
2) put A 990 ;;
3) echo 'exit 3' >> playground/model.sh; echo "Hypothesis: stop early" ;;
4) put B -100 ;;
5) put B -101 ;;
6) put A 1; echo >> prepare/score.sh ;;
7) put B 50 ;;
*) put A $((1500 - 100 * RATCHET_EXPERIMENT)) ;;
esac
""",
    "ratchet.toml": """editable = ["playground/"]

[metric]
name = "loss"
goal = "minimize"

[evaluate]
run = "sh prepare/run.sh"
score = "sh prepare/score.sh"
lookahead = 0

[agent]
kind = "command"
command = "sh prepare/agent.sh"

[guards]
free_disk_mb = 0
""",
}


def make(source, target, scratch):
    env = {**os.environ, "PYTHONPATH": str(source), "GIT_CONFIG_GLOBAL": os.devnull, "TZ": "UTC"}
    for role in ("AUTHOR", "COMMITTER"):
        env |= {f"GIT_{role}_NAME": "ratchet", f"GIT_{role}_EMAIL": "ratchet@localhost"}

    def call(folder, *command):
        return subprocess.check_output(list(map(str, command)), cwd=folder, env=env, text=True)

    def ratchet(folder, *arguments):
        return call(folder, sys.executable, "-m", "ratchet", *arguments)

    def save_json(folder, name):
        commands = ["status", "log", "stats", *(f"show {id}" for id in range(EXPERIMENTS + 1))]
        shown = {command: json.loads(ratchet(folder, *command.split(), "--json")) for command in commands}
        lines = (f"{json.dumps(command)}: {json.dumps(value)}" for command, value in shown.items())
        text = "{\n" + ",\n".join(lines) + "\n}\n"
        (target / name).write_text(text.replace(str(folder), "<checkout>"))

    home, elsewhere = scratch / "home", scratch / "elsewhere"
    for name, content in FILES.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(content)
    used = call(home, sys.executable, "-c", "import ratchet; print(ratchet.__file__)")
    assert used.startswith(str(source)), f"{used} is not the release that was asked for"
    call(home, "git", "init", "-q", "-b", "main", "--template=")
    call(home, "git", "add", "-A")
    call(home, "git", "commit", "-qm", "Start")
    call(scratch, "git", "clone", "-q", home, elsewhere)

    target.mkdir()
    ratchet(home, "run", "--name", "frozen", "--experiments", EXPERIMENTS)
    ratchet(home, "export", "--format", "bundle", "-o", target / "bundle.zip")
    save_json(home, "run.json")
    ratchet(elsewhere, "import", target / "bundle.zip")
    save_json(elsewhere, "bundle.json")

    (home / ".git/ratchet-daemon").unlink()  # it names the folder that the daemon ran in
    for cache in ("runs/.work", "runs/.cache"):
        shutil.rmtree(home / cache, ignore_errors=True)
    with tarfile.open(target / "checkout.tar.xz", "w:xz") as archive:
        archive.add(home, ".", filter=lambda item: item.replace(uid=0, gid=0, uname="", gname="", deep=False))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        make(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), Path(folder).resolve())
