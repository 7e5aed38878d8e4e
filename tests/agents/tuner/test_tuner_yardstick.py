"""The tuner leaves alone what defines the measurement, and stops spending on what is dead or fatal."""

import re

import pytest

from ratchet.agents.tuner import Measuring, Tuner
from ratchet.agents.tuner.names import Reason
from tests.setup.rig import doctor
from tests.workspaces import Workspace, settings


@pytest.fixture
def sort(tmp_path):
    """Gives the names that would be tuned, and the reason for each that is left alone."""

    def sort(files, command="python play/a.py", metric="accuracy", **keys):
        files = {"play/a.py": files} if isinstance(files, str) else files
        workspace = Workspace(tmp_path / "copy", {name: text.encode() for name, text in files.items()})
        table = settings(metric={"name": metric, "goal": "maximize", **keys}, evaluate={"run": command})
        found = Tuner(Measuring.of(table)).survey(workspace)
        return {it.name for it in found.constants}, {it.name: it.reason for it in found.left_alone}

    return sort


TRAINS = "ALPHA = 0.3\nhits, n, errors = work(ALPHA)\n"
REPORT = '\nprint(f"accuracy: {result:.2f}")\n'


@pytest.mark.parametrize(
    "code",
    [
        "result = 100 * (hits / n)",
        "result = (hits / n) * 7.5",
        "K = 7\nresult = K * hits / n",
        "K = 7\nJ = K + 1\nshare = hits / n\nresult = round(share * J, 2)",
        "K = 0.5\nresult = hits / n - K * size()",
        "K = 0.5\nresult = hits / n + K",
        "K = 0.5\nresult = hits / n\nresult *= K",
        "K = 0.5\nresult = sum(abs(e) < K for e in errors) / n",
        "K = 0.5\ngood = 0\nfor e in errors:\n  if abs(e) < K:\n    good += 1\nresult = good / n",
        "K = 7\nall = []\nfor e in errors:\n  all.append(K * e)\nresult = np.mean(all)",
        "K = 7\ndef share(a, b):\n  return K * a / b\nresult = share(hits, n)",
        "def share(a, b, k=7):\n  return k * a / b\nresult = share(hits, n)",
        "def measure(a, k=5):\n  return a.topk(k).mean()\nresult = measure(hits)",
        "result = fbeta_score(hits, n, beta=0.5)",
        "K = 5\nresult = top_k_accuracy_score(hits, n, k=K)",
        "p.add_argument('--k', default=7)\nresult = args.k * hits",
    ],
)
def test_what_computes_the_metric_is_left_alone(sort, code):
    tuned, left = sort(TRAINS + code + REPORT)
    assert tuned == {"ALPHA"} and set(left.values()) == {Reason.METRIC}


@pytest.mark.parametrize(
    "report",
    [
        'print("accuracy:", K * hits)',
        'print("accuracy: %.2f" % (K * hits))',
        'print("accuracy: {:.2f}".format(K * hits))',
        'print("accuracy = " + str(K * hits))',
        'accuracy = K * hits\nprint(f"{accuracy=}")',
        'json.dump({"accuracy": K * hits}, file)',
        "print(json.dumps(dict(accuracy=K * hits)))",
        'out["accuracy"] = K * hits',
    ],
)
def test_the_report_is_found_however_it_is_written(sort, report):
    assert sort(f"{TRAINS}K = 7\n{report}") == ({"ALPHA"}, {"K": Reason.METRIC})


def test_the_metric_is_followed_across_files_and_into_settings(sort):
    files = {
        "run.py": "from play.a import *\nresult = share(work(ALPHA)) * cfg['gain']" + REPORT,
        "play/a.py": "ALPHA = 0.3\nK = 7\ndef share(hits):\n  return K * hits\n",
        "play/b.yaml": "gain: 3\nother: 4\n",
    }
    assert sort(files) == ({"ALPHA", "other"}, {"K": Reason.METRIC, "gain": Reason.METRIC})


def test_a_pattern_and_a_limit_name_reports_too(sort):
    code = f'{TRAINS}K = 7\nJ = 3\nprint(f"Final result {{K * hits}}")\nprint("size:", n / J)'
    assert sort(code, pattern=r"Final result (\S+)", limits={"size": "< 9"})[0] == {"ALPHA"}


@pytest.mark.parametrize(
    "code",
    [
        "K = 7\nresult = -((K - 3) ** 2) + random.gauss(0, 1)",
        "K = 7\nresult = 10 - abs(K - 3)",
        "K = 7\ndef evaluate():\n  return 9 - (K - 3) * (K - 3)\nresult = evaluate()",
        "K = 0.1\nw = start()\nfor x in xs:\n  w += K * x * (1 - w)\n  see(w)\nresult = w.mean()",
        "K = 0.1\nresult = cross_val_score(SVC(C=K), x, y).mean()",
        "K = 0.5\nresult = ((odds > K) == y).mean()",
        "K = 7\nresult = fit(K) / n",
    ],
)
def test_what_the_work_uses_is_still_tuned(sort, code):
    assert sort(code + REPORT) == ({"K"}, {})


YARDSTICKS = (
    "val_fraction n_classes TRAINING_WALL_SECONDS test_size numFolds train_split n_samples MAX_STEPS epochs "
    "max_iters num_train_epochs time_limit_s eval_batch_size MAX_MINUTES limit_train_batches holdout_share"
)
ORDINARY = (
    "lr batch_size warmup_steps warmup_epochs dropout n_layers n_estimators min_samples_split max_depth "
    "weight_decay gradient_clip_val hidden_size momentum label_smoothing lr_decay_iters temperature n_neighbors"
)


@pytest.mark.parametrize(("path", "line"), [("play/a.py", "{} = 10\n"), ("play/a.yaml", "{}: 10\n")])
def test_names_tell_the_data_and_the_budget_from_ordinary_hyperparameters(sort, path, line):
    text = "".join(map(line.format, f"{YARDSTICKS} {ORDINARY}".split()))
    tuned, left = sort({path: text})
    assert (tuned, set(left)) == (set(ORDINARY.split()), set(YARDSTICKS.split()))
    assert sort({path: text.replace("\n", "  # tune: 5..20\n")}) == (tuned | set(left), {})


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("K = 0.3\na, b = train_test_split(x, test_size=K)", Reason.DATA),
        ("K = 0.8\ncut = int(K * len(x))\nx_val = x[cut:]", Reason.DATA),
        ("K = 0.3\nx, y = make_moons(noise=K)", Reason.DATA),
        ("K = 5\nparts = KFold(K)", Reason.DATA),
        ("K = 900\nwhile time.time() - began < K:\n  learn()", Reason.BUDGET),
        ("K = 900\ndeadline = began + K", Reason.BUDGET),
        ("K = 30\nfor epoch in range(1, K + 1):\n  learn()", Reason.BUDGET),
    ],
)
def test_so_does_their_use_whatever_they_are_called(sort, code, reason):
    assert sort(f"BATCH = 32\nsteps = len(x) // BATCH\n{code}") == ({"BATCH"}, {"K": reason})


def test_the_workload_of_a_timing_is_left_alone(sort):
    code = "SIZE = 500\nK = 9\nLEAF = 16\nfor _ in range(K):\n  search(SIZE, LEAF)"
    assert sort(code, metric="wall_seconds")[0] == {"LEAF"}
    assert sort(code)[0] == {"SIZE", "K", "LEAF"}


@pytest.mark.parametrize(
    ("code", "dead"),
    [
        ("def f(x, k=7): pass\nf(1, k=K)", True),
        ("def f(x, k=(7, 8)): pass\nf(1, K)", True),
        ("class C:\n  def __init__(self, k=7): pass\nC(K)", True),
        ("@dataclass\nclass C:\n  k: int = 7\ndef g(c: C): pass\nC(k=K)", True),
        ("def f(k=7): pass\noptions = dict(k=K)\nf(**options)", True),
        ("def f(x, k=7): pass\nf(1, k=K)\nf(2)", False),
        ("def f(x, k=7): pass\nf(1, k=K)\nmap(f, xs)", False),
        ("def f(k=7): pass\nf(**anything())", False),
        ("def f(k=7): pass", False),
    ],
)
def test_a_default_that_every_caller_overrides_is_left_alone(sort, code, dead):
    tuned, left = sort(f"K = 3\n{code}")
    assert (tuned == {"K"}) == dead and set(left.values()) == ({Reason.OVERRIDDEN} if dead else set())


def test_so_is_an_option_that_the_command_gives_and_what_is_only_printed(sort):
    code = "p.add_argument('--top-p', default=0.9)\np.add_argument('--lr', default=0.1)\n"
    code += "for x in xs:\n  ema = 0.9\n  smooth = ema * smooth + x\n  print(smooth)" + REPORT
    tuned, left = sort(code, "python play/a.py --top-p 0.5")
    assert (tuned, left) == ({"lr"}, {"top-p": Reason.OVERRIDDEN, "ema": Reason.PRINTED})


HYDRA = {
    "app.py": '@hydra.main(config_path="play", config_name="config")\ndef main(cfg): pass\n',
    "play/config.yaml": "defaults:\n  - model: small\n  - _self_\n  - trial: null\nmodel:\n  a: 3\n",
    "play/model/base.yaml": "b: 3\n",
    "play/model/small.yaml": "defaults: [base]\na: 4\nc: 4\n",
    "play/model/large.yaml": "d: 5\n",
    "play/trial/x.yaml": "# @package _global_\ndefaults:\n  - override /model: large\ne: 6\n",
    "play/trial/bare.yaml": "# @package _global_\nmodel: null\ng: 8\n",
    "play/extra/y.yaml": "f: 7\n",
}


@pytest.mark.parametrize(
    ("overrides", "tuned"),
    [
        ("", {"model.a", "b", "c"}),
        ("model=large", {"model.a", "d"}),
        ("trial=bare", {"g"}),
        ("trial=x", {"model.a", "d", "e"}),
        ("+extra=y model.c=9", {"model.a", "b", "f"}),
    ],
)
def test_of_hydras_configs_only_the_values_that_the_run_gets_are_tuned(sort, overrides, tuned):
    assert sort(HYDRA, f"python app.py {overrides}")[0] == tuned


def tuned_lab(lab, code):
    lab.commit({"playground/a.py": code})
    lab.configure(
        metric={"name": "accuracy", "goal": "maximize"},
        evaluate={"run": '"$RATCHET_PYTHON" -S playground/a.py', "score": None},
    )


GRADED = (
    "ALPHA = 0.3\nval_fraction = 0.3\ndef work(alpha):\n    return 3 - max(0, alpha - 1) ** 2, 4\n"
    'correct, n = work(ALPHA)\naccuracy = 100 * (correct / n)\nprint(f"accuracy: {accuracy}")\n'
)


def test_a_night_does_not_multiply_the_accuracy(lab):
    tuned_lab(lab, GRADED)
    log = [row for row in lab.run(6, "--agent", "tuner") if row["outcome"] != "interrupted"]
    assert len(log) > 1 and max(row["value"] for row in log) == 75
    assert all(re.fullmatch(r"\w+ ALPHA from \S+ to \S+", row["hypothesis"]) for row in log[1:])


def test_doctor_says_what_would_change_and_how_to_opt_in(lab):
    tuned_lab(lab, GRADED + "K = 3  # tune: 1..9 odd\n")
    found = doctor(lab, "--agent", "tuner")
    said = " ".join(found["ok tuner"].split())
    assert "change 1 constant: ALPHA in playground/a.py" in said and "`# tune: 1..8`" in said
    assert "computes the metric: accuracy's factor" in said and "chooses the data: val_fraction" in said
    assert "line 8" in " ".join(found["warning tuner"].split())
