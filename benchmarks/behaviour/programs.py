"""Puts a wrong and a right change through the daemon, in other languages and under real benchmarking tools.

    python -m benchmarks.behaviour.programs [c] [node] [pytest-benchmark] [hyperfine] [criterion]

`init` sets each up. The programs and their changes are model-written, and the times are real.
It exits with 1 if a right change is not kept, or a wrong one is not rejected for its behaviour.
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.behaviour.projects import commit, differs, play, ratchet, sh

C = """\
#include <stdio.h>
#include <stdlib.h>
static int is_prime(int n) {
    for (int d = 2; d < n; d++) {
        if (n % d == 0) return 0;
    }
    return n > 1;
}
int main(void) {
    int limit = 20000 + atoi(getenv("RATCHET_SEED")) % 500, count = 0;
    for (int n = 0; n < limit; n++) count += is_prime(n);
    printf("%d primes below %d\\n", count, limit);
}
"""
C_FILES = {
    "primes.c": C,
    "Makefile": "primes: primes.c\n\tcc -O1 -o primes primes.c\n",
    ".gitignore": "primes\n",
}
C_CHANGES = ("primes.c", "d < n", "d * d < n", "d * d <= n")
UNIQUE = "xs.filter((x, at) => xs.indexOf(x) === at)"
NODE = """\
const { unique } = require("./unique.js");
let state = Number(process.env.RATCHET_SEED) % 1000 + 1;
const xs = Array.from({ length: 20000 }, () => (state = state * 48271 % 2147483647) % 30000);
console.time("unique");
const found = unique(xs);
console.timeEnd("unique");
console.log(found.length, found.slice(0, 5));
"""
TESTS = """\
from sums import first, second
def test_first(benchmark):
    benchmark(first, 100000)
def test_second(benchmark):
    benchmark(second, 50000)
"""
CRITERION = """\
use criterion::{criterion_group, criterion_main, Criterion};
fn bench(c: &mut Criterion) { c.bench_function("total", |b| b.iter(|| sums::total(std::hint::black_box(5000)))); }
criterion_group!(benches, bench);
criterion_main!(benches);
"""
CARGO = """\
[package]
name = "sums"
version = "0.1.0"
edition = "2021"
[dev-dependencies]
criterion = ">=0.3.6, <0.6"
[[bench]]
name = "total"
harness = false
[profile.bench]
opt-level = 0
"""
QUICK = "--warm-up-time 1 --measurement-time 1 --nresamples 1000 --noplot"
DEBIAN = Path(
    "/usr/share/cargo/registry"
)  # where librust-criterion-dev puts the crates, for a machine that is offline
OFFLINE = f'[source.crates-io]\nreplace-with = "debian"\n[source.debian]\ndirectory = "{DEBIAN}"\n'
# A made-up result follows what two of the tools print, or their output would not be compared at all.
# The files, a command that prepares them, `run`, the metric, and a file with a piece, its wrong and its right stand-in.
CASES = {
    "c": (C_FILES, "true", "./primes", "wall_seconds", C_CHANGES),
    "node": (
        {"unique.js": f"exports.unique = (xs) => {UNIQUE};\n", "bench.js": NODE},
        "true",
        "node bench.js",
        "wall_seconds",
        ("unique.js", UNIQUE, "[...new Set(Int32Array.from(xs).sort())]", "[...new Set(xs)]"),
    ),
    "hyperfine": (
        C_FILES,
        "true",
        "hyperfine -N -m 2 -M 6 --export-json h.json ./primes",
        "./primes.mean",
        C_CHANGES,
    ),
    "pytest-benchmark": (
        {
            "sums.py": "def first(n):\n    return sum(range(n))\ndef second(n):\n    return sum(range(n))\n",
            "test_sums.py": TESTS,
            ".gitignore": ".venv\n",
        },
        f"{sys.executable} -m venv .venv && .venv/bin/pip install -q pytest-benchmark",
        ".venv/bin/python -m pytest --benchmark-max-time=0.05 --benchmark-json=b.json && echo sum: 7",
        "test_first.Min",
        ("sums.py", "sum(range(n))", "n * n // 2", "n * (n - 1) // 2 if n > 0 else 0"),
    ),
    "criterion": (
        {
            "Cargo.toml": CARGO,
            "src/lib.rs": "pub fn total(n: u64) -> u64 { (0..n).sum() }\n",
            "benches/total.rs": CRITERION,
            ".gitignore": "target\n",
            **({".cargo/config.toml": OFFLINE} if any(DEBIAN.glob("criterion-*")) else {}),
        },
        "cargo fetch -q",
        f"cargo bench -q --bench total -- {QUICK} && echo sum: 7",
        "total",
        ("src/lib.rs", "(0..n).sum()", None, "n * n.saturating_sub(1) / 2"),
    ),
}


def night(name, folder):
    files, prepare, run, metric, (path, old, wrong, right) = CASES[name]
    commit(root := Path(folder, name), files)
    sh(
        f"{prepare} && git add -A && git -c user.name=t -c user.email=t@localhost commit -qm more --allow-empty",
        root,
    )
    print(ratchet(root, "init", "--editable", path, "--run", run, "--metric", metric, "--goal", "minimize"))
    changes = [(f"{name}: {new}", {path: files[path].replace(old, new, 1)}) for new in (wrong, right) if new]
    *others, last = play(root, changes)
    print(ratchet(root, "status"), flush=True)
    return last["outcome"] == "kept" and all(map(differs, others))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        found = {name: night(name, folder) for name in sys.argv[1:] or CASES}
    print(found)
    sys.exit(not all(found.values()))
