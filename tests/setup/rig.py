"""Projects that have not met ratchet, and `ratchet doctor`'s output by check."""

import tomllib

from tests.lab import Lab

FLAGS = ("--editable", "model.sh", "--run", "sh measure.sh", "--metric", "loss", "--goal", "minimize")
TWIN = {
    ".gitignore": "__pycache__/\n.venv\nresults.tsv\n",
    "pyproject.toml": '[project]\nname = "twin"\nversion = "0.1"\nrequires-python = ">=3.10"\ndependencies = []\n',
    "program.md": "Edit train.py, and get the lowest val_bpb.\n",
    "kernels.py": """import os, pathlib
def get_kernel(name):
    cached = pathlib.Path.home() / ".cache/huggingface/hub" / name
    if os.environ.get("HF_HUB_OFFLINE") != "1":
        cached.parent.mkdir(parents=True, exist_ok=True)
        cached.write_text("2")
    return int(cached.read_text())
""",
    "prepare.py": """import os
TIME_BUDGET = 300  # seconds
CACHE_DIR = os.path.join(os.path.expanduser("~"), ".cache", "autoresearch")
def evaluate_bpb(weight):
    return 1 + abs(weight - float(open(os.path.join(CACHE_DIR, "shard")).read()))
if __name__ == "__main__":
    os.makedirs(CACHE_DIR, exist_ok=True)
    open(os.path.join(CACHE_DIR, "shard"), "w").write("3")
""",
    "train.py": """import os, random, sys
from kernels import get_kernel
slope = get_kernel("attention").real
from prepare import TIME_BUDGET, evaluate_bpb
assert sys.prefix != sys.base_prefix and "RATCHET_OUT" in os.environ
LR = 0.1
SECONDS = TIME_BUDGET
triton = os.environ.get("TRITON_CACHE_DIR", os.path.expanduser("~/.triton/cache"))
warm = os.path.exists(f"{triton}/kernel")
os.makedirs(triton, exist_ok=True)
open(f"{triton}/kernel", "w").close()
random.seed(42)
weight = random.random()
for step in range(5):
    weight -= LR * slope * (weight - 3)
    print(f"\\rstep {step} | loss: {abs(weight - 3):.4f}", end="")
print("\\n---")
print(f"val_bpb:          {evaluate_bpb(weight):.6f}")
print(f"training_seconds: {SECONDS:.1f}")
print("peak_vram_mb:     45060.2")
print(f"warm:             {warm:d}")
""",
}


def doctor(lab, *flags, code=0):
    """The lines of each check, joined, by verdict and name."""
    lab.last, found, key = lab.ratchet("doctor", *flags, code=code), {}, None
    for line in lab.last.stdout.partition("\nNext:")[0].splitlines():
        key = " ".join(line[:18].split()) or key
        found[key] = f"{found.get(key, '')} {line[18:]}"
    assert any(key.startswith("failed") for key in found) == bool(code)
    return found


class Bare(Lab):
    """A repository that has not met ratchet."""

    def configure(self):
        pass

    def settings(self):
        return tomllib.loads((self.root / "ratchet.toml").read_text())

    def contents(self):
        """Of every file but git's and ratchet's records."""
        paths = (path for path in self.root.rglob("*") if path.is_file())
        return {
            str(path.relative_to(self.root)): path.read_bytes()
            for path in paths
            if path.relative_to(self.root).parts[0] not in (".git", "runs")
        }

    def agent(self, command):
        with (self.root / "ratchet.toml").open("a") as file:
            file.write(f"\n[agent]\ncommand = '''{command}'''\n")
