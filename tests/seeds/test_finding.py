"""Which seeds are found, which of them vary, and what the code then does."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ratchet.seeds.plan import SHARED, plan, task_seeds
from ratchet.seeds.seed import varied
from ratchet.seeds.sources import Source, in_use, seeds_of


def found(files):
    return seeds_of({path: Source.read(path, text.encode()) for path, text in files.items()})


def rewritten(text, path="train.py", base=None):
    """With an offset of 100."""
    task = task_seeds(found({path: base or text}), [])
    return varied(text.encode(), plan(found({path: text}), task).varied, 99).decode()


@pytest.mark.parametrize(
    ("path", "text"),
    [
        *(
            ("train.py", text)
            for text in (
                "torch.manual_seed(42)",
                "torch.cuda.manual_seed_all(42)",
                "np.random.seed(42)",
                "rng = np.random.RandomState(seed=42)",
                "init = random.Random(42)",
                "key = jax.random.PRNGKey(42)",
                "a, b = jax.random.split(key); key = jax.random.key(42)",
                "tf.random.set_seed(42)",
                "keras.utils.set_random_seed(42)",
                "L.seed_everything(42, workers=True)",
                "cross_val_score(Forest(n=7, random_state=42), X, y)",
                "init_rng = RNG(42)",
                "env.reset(seed=42)",
                "é = 'é'; params = {'depth': 3, 'seed': 42}",
                "\ufeffSEED: int = 42\r\n",
                "parser.add_argument('-s', '--seed', type=int, default=42)",
                "flags.DEFINE_integer('seed', 42, 'the seed')",
                "def train(steps=5, seed=42, *, lr, wd=1): pass",
            )
        ),
        ("conf/config.yaml", "lr: 3\nseed: 42  # fixed\ntrainer:\n  steps: 9\n"),
        ("config.yaml", "seed_everything: 42\r\n"),
        ("params.json", '{"lr": 1, "randomSeed": 42}'),
        ("params.toml", "[model]\nrandom_state = 42\n"),
        ("run.sh", "python train.py --steps 9 --seed 42"),
        ("run.sh", "python train.py trainer.seed=42"),
        ("fit.R", "set.seed(42)"),
    ],
)
def test_what_people_write_is_varied(path, text):
    assert rewritten(text, path) == text.replace("42", "142")


@pytest.mark.parametrize(
    ("path", "text"),
    [
        *(
            ("train.py", text)
            for text in (
                "num_seeds = 3\nseed = -1\nuse_seed = 1\nfit(random_state=None)\nx = 'seed(42)'  # seed(42)",
                "torch.manual_seed(42",
                "torch.manual_seed(42 + int(os.environ.get('RATCHET_SEED', 0)))",
                "def f(s): return random.Random(s)\nf(os.environ['RATCHET_SEED'])",
                "a, b = train_test_split(X, random_state=42)",
                "cv = StratifiedKFold(5, shuffle=True, random_state=42)",
                "X, y = make_moons(random_state=42)",
                "a, b = random_split(d, [8, 2], generator=torch.Generator().manual_seed(42))",
                "order = np.random.default_rng(42).permutation(n)",
                "g = np.random.default_rng(42)\nX = g.normal(size=9)\ny = X + g.normal(size=9)",
                "def make_data():\n    r = random.Random(42)\n    return r.random()",
                "SPLIT_SEED = 42",
            )
        ),
        ("config.yaml", "data:\n  path: x\n  seed: 42\n# seed: 1\nseeds: 3\nratio_seed: 0.5\n"),
        ("teams.json", str([{"seed": n} for n in range(16)])),
        ("src/prepare.py", "random.seed(42)"),
        ("main.c", "srand(42);"),
    ],
)
def test_the_task_and_what_is_no_seed_stay(path, text):
    assert rewritten(text, path) == text


def run(text):
    calls = {}
    tools = {
        name: lambda random_state, name=name: calls.update({name: random_state}) for name in ("fit", "split")
    }
    exec(text, {**tools, "random": random})
    return calls


@pytest.mark.parametrize(
    "text",
    [
        "SEED = 42\nsplit(random_state=SEED)\nfit(random_state=SEED)",
        "SEED = 41\nsplit(random_state=SEED + 1)\nfit(random_state=SEED + 1)",
        "c = {'seed': 42}\ndef f(seed=1):\n    split(random_state=seed)\n    fit(random_state=seed)\nf(**c)",
        "LUCKY = 42\nsplit(random_state=LUCKY)\nfit(random_state=LUCKY)",
        "c = {'seed': 42}\nsplit(random_state=c['seed'])\nfit(random_state=c[\n'seed'])",
        "def main(seed):\n    split(random_state=seed)\n    fit(random_state=seed)\nmain(seed=42)",
        "def main(n):\n    split(random_state=n)\n    fit(random_state=n)\nmain(42)",
        "for i in range(43):\n    split(random_state=i)\n    fit(random_state=i)",
    ],
)
def test_one_value_for_the_split_and_the_model_varies_only_for_the_model(text):
    assert run(rewritten(text)) == {"split": 42, "fit": 142}
    assert rewritten(text).count("\n") == text.count("\n")


def test_a_value_that_is_no_number_passes_and_the_largest_seed_stays_in_range():
    assert run(rewritten("s = None\nfit(random_state=s)")) == {"fit": None}
    assert run(rewritten(f"fit(random_state={2**32 - 1})")) == {"fit": 2**32 - 101}


def test_a_candidate_may_move_the_tasks_seed_and_its_own_seeds_vary():
    base = "split(random_state=0)\nfit(random_state=1)"
    moved = "K = 0\ndef load():\n    return split(random_state=K)\nload()\nfit(random_state=1)"
    assert run(rewritten(moved, base=base)) == {"split": 0, "fit": 101}
    inner = f"{base}\ninner = split(random_state=0)"
    assert (
        rewritten(inner, base=base)
        == "split(random_state=0)\nfit(random_state=101)\ninner = split(random_state=100)"
    )


FLAG = "p.add_argument('--seed', default=42)\nsplit(random_state=args.seed)\n"
NAMED = "SEED = 42\nsplit(random_state=SEED)\n"
PASSED = "def load(n):\n    split(random_state=n)\nload(42)\n"
LOOKED_UP = "SEED = int(os.getenv('SEED', '42'))\nsplit(random_state=SEED)\n"


def alters(base, candidate):
    return bool(plan(found(candidate), task_seeds(found(base), [])).altered)


@pytest.mark.parametrize(
    ("base", "candidate", "expected"),
    [
        *((text, text.replace("42", "7"), True) for text in (FLAG, NAMED, PASSED, LOOKED_UP)),
        *(
            (text, f"lr = 1\n{text}def helper(seed=0): pass", False)
            for text in (FLAG, NAMED, PASSED, LOOKED_UP)
        ),
        (FLAG, FLAG.replace("42", "3 + 4"), True),
        (FLAG, FLAG.replace("args.seed", "args.seed + 1"), True),
        (FLAG, f"args.seed = 7\n{FLAG}", True),
        (NAMED, NAMED.replace("=SEED", "=SEED + 1"), True),
        (NAMED, NAMED.replace("=SEED", "=best()"), True),
        (NAMED, NAMED.replace("42", "42\nSEED += 1"), True),
        (NAMED, FLAG, False),
        (NAMED, PASSED, False),
        (f"model_seed = 1\n{FLAG}", f"model_seed = 2\n{FLAG}", False),
    ],
)
def test_another_seed_for_the_task_is_noticed_however_it_gets_there(base, candidate, expected):
    assert alters({"t.py": base}, {"t.py": candidate}) == expected


@pytest.mark.parametrize(("config", "expected"), [("seed: 7", True), ("", True), ("lr: 2\nseed: 1", False)])
def test_another_seed_for_the_task_is_noticed_in_a_file_of_settings(config, expected):
    assert alters({"t.py": FLAG, "c.yaml": "seed: 1"}, {"t.py": FLAG, "c.yaml": config}) == expected


def test_a_functions_name_marks_its_generators_and_not_its_models():
    text = (
        "def evaluate_split(X):\n    r = Random(1)\n    shuffle(X, random_state=2)\n    RF(random_state=42)"
    )
    assert rewritten(text) == text.replace("42", "142")


@pytest.mark.parametrize(
    "use",
    [
        "tour = [cities[seed]]",
        "tour = [seed]",
        "first = seed + 1\ncities[:first]",
        "cities.pop(seed)",
        "def grow(start): return cities[start]\ngrow(seed)",
    ],
)
def test_a_seed_that_picks_an_item_varies_only_for_a_generator(use):
    text = f"cities = [1, 2]\nseed = 0\n{use}\n"
    assert rewritten(text) == text
    assert run(rewritten(f"{text}fit(random_state=seed)")) == {"fit": 100}


@pytest.mark.parametrize(
    "text",
    [
        "SEED = 42\nfit(random_state=SEED)",
        "SEED = 41\nfit(random_state=SEED + 1)",
        "c = {'seed': 42}\nfit(random_state=c['seed'])",
        "SEED = int({}.get('SEED', 42))\nfit(random_state=SEED)",
        "def main(seed=42):\n    fit(random_state=seed)\nmain()",
        "main = lambda seed: fit(random_state=seed)\nmain(seed=42)",
    ],
)
def test_a_seed_gets_the_offset_once(text):
    assert run(rewritten(text)) == {"fit": 142}


def test_a_setting_that_the_split_reads_stays_and_is_varied_at_its_other_uses():
    seeds = found({"c.yaml": "seed: 1", "t.py": "split(random_state=c.seed)\ntorch.manual_seed(c.seed)"})
    assert list(plan(seeds, task_seeds(seeds, [])).reasons.values()) == [SHARED, "it splits the data", ""]


@pytest.mark.parametrize(
    ("files", "unreached"),
    [
        ({"main.cpp": "std::mt19937 gen(42);"}, 1),
        ({"t.py": "TrainingArguments(lr=1)"}, 1),
        ({"t.py": "def make_data():\n    np.random.seed(0)"}, 1),
        ({"t.py": "split(random_state=0)\nTrainingArguments(seed=1)"}, 0),
    ],
)
def test_randomness_out_of_reach_is_known(files, unreached):
    assert len(plan(found(files), task_seeds(found(files), [])).out_of_reach) == unreached


def test_only_files_that_run_may_use_count():
    files = {
        "bench.py": "import lib  # as the other one does",
        "lib/__init__.py": "load('conf')",
        "conf.yaml": "",
        "other.py": "",
        "old/bench.py": "",
        "bench.cpp": "",
        "model.py": "",
        "tests/test_model.py": "",
    }
    editable = ["model.py", "tests/test_model.py"]
    used = in_use("python bench.py", files, editable, lambda path: Source.read(path, files[path].encode()))
    assert used.keys() - {"`run`"} == files.keys() - {
        "other.py",
        "old/bench.py",
        "bench.cpp",
        "tests/test_model.py",
    }


VALUES = st.recursive(
    st.sampled_from(["1", "0x2A", "1_000", "n", "a.seed", "c['seed']", "None", "'é'", "env.get('SEED', 3)"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            ["({}\n+ 1)", "seed({})", "f(seed={})", "{{'seed': {}}}", "Random({})", "(lambda seed=4: {})"]
        ),
        inner,
    ),
)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(VALUES, max_size=3), st.sampled_from(["\n", "\r\n", "; "]))
def test_varied_python_is_valid_and_keeps_its_lines(values, separator):
    text = separator.join(f"seed = {value}" for value in values)
    compile(new := rewritten(text), "train.py", "exec")
    assert new.count("\n") == text.count("\n")
