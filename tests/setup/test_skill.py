"""The skill for coding CLIs: where it is written, and that every command in it works as it says."""

import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from ratchet.project import SKILLS
from tests.lab import Lab, wait

SKILL = (Path(__file__).parents[2] / "ratchet/setup/skill.md").read_text("utf-8")
MODEL = "SLOPE = 1\nOFFSET = 9\n"
INPUTS = 'import os, random\nxs = random.Random(os.environ["RATCHET_SEED"]).sample(range(10), 10)\n'
FILES = {
    "src/model.py": MODEL,
    "bench/check.py": 'exec(open("src/model.py").read())\nassert SLOPE > 0\n',
    "bench/run.py": INPUTS
    + 'exec(open("src/model.py").read())\n'
    + 'print(*(SLOPE * x + OFFSET for x in xs), file=open(os.environ["RATCHET_OUT"] + "/ys", "w"))\n',
    "bench/score.py": INPUTS
    + 'ys = [int(y) for y in open(os.environ["RATCHET_OUT"] + "/ys").read().split()]\n'
    + 'print("error:", sum(abs(y - x) for x, y in zip(xs, ys)))\n',
}
# Its first idea is a keep, and it thinks about the next until the night is stopped.
AGENT = """grep -q "OFFSET = 9" src/model.py || sleep 600
sed -i.old "s/OFFSET = 9/OFFSET = 0/" src/model.py; rm src/model.py.old; echo "Hypothesis: Drop the offset"
"""


def test_the_skill_is_written_for_each_cli_and_overwrites_nothing(lab):
    (lab.root / "ratchet.toml").unlink()
    lab.ratchet("init", "--skill")
    assert sorted(lab.git("ls-files", "--others").split()) == sorted(SKILLS.values())
    for name in SKILLS.values():
        assert (lab.root / name).read_text("utf-8") == SKILL
    # Both CLIs read the head as YAML, in which ": " or " #" would end a plain value.
    head = re.match(r"---\nname: ratchet\ndescription: (.{20,1024})\n---\n", SKILL)
    assert head and not re.search(r": | #", head[1])
    lab.write({SKILLS["Codex"]: "mine"})
    said = lab.ratchet("init", "--skill").stdout
    assert "up to date" in said and "stays as it is" in said
    assert (lab.root / SKILLS["Codex"]).read_text() == "mine"


@pytest.mark.long
def test_every_command_in_the_skill_works_in_its_order(tmp_path):
    settings = tomllib.loads(re.search(r"(?s)```toml\n(.*?)```", SKILL)[1])
    files = {**FILES, "src/model.py": MODEL.replace("SLOPE = 1", "SLOPE = 3")}
    lab = Lab(tmp_path, files, settings | {"agent": {"kind": "command", "command": AGENT}})
    lab.configure(guards={"free_disk_mb": 0})
    lab.ratchet("init", "--skill")
    commands = [line for block in re.findall(r"(?s)```sh\n(.*?)```", SKILL) for line in block.splitlines()]
    assert not re.search(r"`ratchet [a-z]", SKILL)  # one outside those blocks would not be run
    env, said = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}, {}
    try:
        for command in commands:
            name = command.split()[1]
            if name == "try":
                lab.write({"src/model.py": MODEL})
            elif name == "stop":
                wait(lambda: lab.status()["counts"]["kept"] == 2, 120)
            done = subprocess.run(command, shell=True, cwd=lab.root, env=env, capture_output=True, text=True)
            assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
            said[name] = done.stdout
    finally:
        lab.ratchet("stop", "--now")
    assert json.loads(said["try"])["outcome"] == "kept"
    assert "+SLOPE = 1" in said["show"]
    assert "Drop the offset" in said["log"]
    assert "The gain holds" in said["verify"]
    assert ": undo" in said["undo"] and ": kept" in said["retry"]
    assert lab.status()["protection"] == "sealed"
    assert "Drop the offset" in (lab.root / "runs/pr.md").read_text("utf-8")
    subjects = lab.git("log", "--format=%s", f"HEAD..ratchet-applied/{lab.status()['run']}")
    assert subjects.splitlines() == ["Fit the slope", "Drop the offset"]
