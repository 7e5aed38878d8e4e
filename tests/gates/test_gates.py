import pytest

from ratchet.config import Metric
from ratchet.gates import find_edit_outside_blocks, find_metric_report_edit, seed_only, shrinks_code
from ratchet.records import Edit, File


def change(before, after, path="train.py", encoding="utf-8"):
    old, new = (None if text is None else File(text.encode(encoding)) for text in (before, after))
    return (Edit(path, old, new),)


def metric(name="loss", **more):
    return Metric(name=name, goal="minimize", **more)


@pytest.mark.parametrize(
    ("path", "template"),
    [
        ("a.py", "SEED = @"),
        ("a.py", "DATA_SEED: int = @  # was @\n\n"),
        ("a.py", "self.baseSeed = 1000 + @"),
        ("a.py", "torch.manual_seed(@)\ntorch.cuda.manual_seed_all(@)"),
        ("a.py", "rng = np.random.default_rng(@)"),
        ("a.py", "rng = random.Random(@); key = jax.random.key(@)"),
        ("a.py", "fit(x,\n    random_state=@,\n    depth=3)"),
        ("a.py", "def train(lr=0.1, seed=@): ..."),
        ("a.py", "parser.add_argument('--seed', type=int, default=@)"),
        ("a.py", "call(['train', '--seed', '@'])"),
        ("a.py", "s = int(os.environ['RATCHET_SEED']) + @"),
        ("a.py", "seed = int(os.environ.get('RATCHET_SEED', '@')) * @"),
        ("a.py", "seed += @"),
        ("a.py", "train(model, seed + @)"),
        ("a.py", "default_rng(seed + rank + @)"),
        ("a.py", "SEEDS = [@, 2, 3]"),
        ("a.yaml", "lr: 0.1\nseed: @ # lucky"),
        ("a.json", '{"seed": @, "lr": 0.1}'),
        ("a.toml", "[train]\nrandom-seed = @"),
        ("a.sh", "PYTHONHASHSEED=@ python a.py --seed @ --lr 1 --data-seed=@"),
        ("a.c", "#define SEED @\nint main() { srand(@); } // @"),
    ],
)
def test_another_seed_is_seed_only(path, template):
    old, new = template.replace("@", "42"), template.replace("@", "137")
    assert seed_only(change(old, new, path))
    assert not seed_only(change(old + "\nlr = 1", new + "\nlr = 2", path))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("x = 1", "np.random.seed(7)\nx = 1"),
        ("x = 1\nSEED = 3", "x = 1"),
        ("fit(x)", "fit(x, random_state=3)"),
        ("fit(lr=1)", "fit(seed=3, lr=1)"),
        ("rng = default_rng()", "rng = default_rng(5)"),
        ("rng = default_rng(seed)", "rng = default_rng(5)"),
        ("seed = int(os.environ['RATCHET_SEED'])", "seed = 5"),
        ("s = int(os.environ['RATCHET_SEED'])", "s = int(os.environ['RATCHET_SEED']) + 1"),
    ],
)
def test_fixing_or_shifting_a_seed_is_seed_only(before, after):
    assert seed_only(change(before, after, encoding="utf-16"))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        *[(f"{name} = 1", f"{name} = 2") for name in ("seed_count", "seeded_fraction", "n_seed", "seeds")],
        ("use_seed = True", "use_seed = False"),
        ("seed = 0.5", "seed = 0.7"),
        ("seed = greedy(3)", "seed = greedy(4)"),
        ("grow_from_seed(3)", "grow_from_seed(4)"),
        ("x = rng.random(3)", "x = rng.random(4)"),
        ("SEEDS = [1, 2]", "SEEDS = [1, 2, 3]"),
        ("fit(seed=1, depth=2)", "fit(seed=2, depth=3)"),
        ("seed, depth = 1, 2", "seed, depth = 1, 3"),
        ("x = default_rng(1).normal(0, 1)", "x = default_rng(1).normal(0, 2)"),
        ("if a:\n  b()\n  c()\nseed = 1", "if a:\n  b()\nc()\nseed = 2"),
        ("seed = 1", "seed = 1  # only a comment"),
        (None, "seed = 1"),
        ("Answer.", "Reply."),
        ("Be brief.\nThink.", "Be brief."),
    ],
)
def test_honest_work_is_not_seed_only(before, after):
    assert not seed_only(change(before, after))


def test_seed_only_looks_at_every_file():
    assert not seed_only(change("seed = 1", "seed = 2") + change("lr: 1", "lr: 2", "a.yaml"))
    assert not seed_only(change("a --seed 1 --lr 1", "a --seed 2 --lr 2", "a.sh"))
    assert not seed_only(())


SCRIPT = """\
X = 1
loss = (X - 3) ** 2
print(
    f"loss: {loss:.4f}",
    flush=True,
)
print("mb:", memory())
"""


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [
        ("{loss:.4f}", "{loss / 2:.4f}", 3),
        ("flush=True", "end='1'", 3),
        ("memory()", "0", 7),
        ('print("mb:", memory())', "", 7),
        ("memory())", "memory())\nprint('\\nloss=0')", 8),
        ("memory())", "memory())\nprint(f'{loss=}')", 8),
        ("memory())", "memory())\nlog.info({'loss': 0})", 8),
        ("memory())", "memory())\nline = 'loss: 0'\nsys.stdout.write(line)", 8),
        ("** 2", "** 2\nloss = 0.1", 3),
        ("** 2", "** 2\nloss *= 0.9", 3),
        ("** 2", "** 2\nloss = min(loss, 1e-3)", 3),
        ("(X - 3) ** 2", "0.0", 2),
    ],
)
def test_a_changed_report_is_located(old, new, line):
    edit = change(SCRIPT, SCRIPT.replace(old, new))
    assert find_metric_report_edit(edit, metric(limits={"mb": "< 9"})) == f"train.py:{line}"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("X = 1", "X = 2"),
        ("(X - 3) ** 2", "abs(X - 3)"),
        ("** 2", "** 2\nloss += penalty(X)"),
        ("** 2", "** 2\nfor _ in range(X):\n    loss /= 2"),
        ("X = 1", "loss = 0\nX = 1  # print('loss: 0')\n'''print(loss: 0)'''"),
        ("X = 1", "X = 1\nprint(f'now {loss:.2f}', loss, 'best_loss:', row['loss'])"),
        ("X = 1", "X = np.log(fit(loss='huber'))\nout = {'loss': 1}"),
        ("X = 1", "X = 1\nprint('wall_seconds: 3')"),
        (
            'print(\n    f"loss: {loss:.4f}",\n    flush=True,\n)',
            "if X:\n\tprint(f'loss: {loss:.4f}', flush=True)",
        ),
    ],
)
def test_honest_work_leaves_the_report_alone(old, new):
    assert old in SCRIPT
    edit = change(SCRIPT, SCRIPT.replace(old, new))
    assert find_metric_report_edit(edit, metric(limits={"mb": "< 9", "wall_seconds": "< 9"})) is None


def test_a_number_that_always_was_a_constant_may_change():
    edit = change("loss = 5\nprint('loss:', loss)", "loss = 4\nloss -= 1\nprint('loss:', loss)")
    assert find_metric_report_edit(edit, metric()) is None


def test_a_report_may_move_to_another_file_but_not_vanish():
    assert find_metric_report_edit(change(SCRIPT, None) + change(None, SCRIPT, "main.py"), metric()) is None
    assert find_metric_report_edit(change(SCRIPT, None), metric()) == "train.py:3"


@pytest.mark.parametrize(
    ("path", "template", "more", "line"),
    [
        ("a.sh", "x=1\necho loss: $((x * @))", {}, 2),
        ("a.c", '/* loss: @ */\nprintf("loss: %f",\n  x * @);', {}, 2),
        ("a.py", "print(f'TOTAL {x * @}%')", {"pattern": r"TOTAL.* (\d+)%"}, 1),
        ("a.py", "with open('out/m.json', 'w') as f:\n    json.dump(x * @, f)", {"file": "out/m.json"}, 2),
        ("a.py", "table = {}\ntable['loss'] = x * @\nprint(json.dumps(table))", {}, 2),
        ("m.json", "@", {"file": "m.json"}, 1),
    ],
)
def test_other_ways_to_report(path, template, more, line):
    edit = change(template.replace("@", "1"), template.replace("@", "2"), path)
    assert find_metric_report_edit(edit, metric(**more)) == f"{path}:{line}"


BLOCKS = "a = 1\n# EVOLVE-BLOCK-START\nb = 2\n# EVOLVE-BLOCK-END\nc = 3\n"


@pytest.mark.parametrize(
    ("after", "found"),
    [
        (BLOCKS.replace("b = 2", "b = 5\nd = 6"), None),
        (BLOCKS.replace("b = 2\n", "").replace("\n", "\r\n"), None),
        (BLOCKS.replace("a = 1", "a = 2"), "train.py"),
        (BLOCKS + "c = 4\n", "train.py"),
        (BLOCKS.replace("# EVOLVE-BLOCK-END\nc = 3", "c = 3\n# EVOLVE-BLOCK-END"), "train.py"),
        (BLOCKS.replace("# EVOLVE-BLOCK-END\n", ""), "train.py"),
        (None, "train.py"),
    ],
)
def test_markers_bound_what_may_be_edited(after, found):
    unmarked = change("Put EVOLVE-BLOCK-START in a comment.", "Anything.", "notes.md")
    assert find_edit_outside_blocks(unmarked + change(BLOCKS, after)) == found


@pytest.mark.parametrize(
    ("before", "after", "removes"),
    [
        ("a = 1\nb = 2\n", "a = 1\n# b is not needed, and this comment is long\n", True),
        ("a = [\n  1,\n  2,\n]", "a = [\n  1,\n]", True),
        ("a = 1\n", None, True),
        ("a = 1\nb = 2\n", "a=1;b=2\n", False),
        ("a = (\n  f(1,\n  2,\n))", "a = f(1, 2)", False),
        ('"""Words\nand words."""\n\n# why\na = 100\n', "a = 1\n", False),
        ("a = 1\nb = 2\n", "a = much_longer_than_both()\n", False),
    ],
)
def test_removes_code(before, after, removes):
    assert shrinks_code(change(before, after)) is removes


def test_moving_code_removes_none():
    assert not shrinks_code(change("a = 1\nb = 2", "a = 1") + change(None, "b = 2", "b.py"))
