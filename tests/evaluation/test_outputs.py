"""`evaluate.outputs`: all files of the best, and the small ones of every experiment."""

from pathlib import Path

import pytest

from ratchet.project import RunFolder
from ratchet.services.small_outputs import SmallOutputs
from tests.lab import MODEL

TRAIN = (
    f". ./{MODEL}; echo $A > outputs/model.pt; echo $A > outputs/curve.csv; echo $A > events.$$; test $A != 7"
)


def files(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def test_the_best_keeps_its_checkpoint_and_every_experiment_its_curves(lab, level):
    steps = {"run": f"{TRAIN} && sh prepare/run.sh", "outputs": ["./outputs/", "events.*"]}
    lab.configure(evaluate=steps, sandbox={"level": str(level)})
    lab.script("put A 90", "put A 80", "put A 95", "put A 7")
    lab.run(4)
    assert lab.outcomes() == ["kept", "kept", "discarded", "crashed"]
    best = Path(lab.status()["outputs"])
    assert list(best.parent.iterdir()) == [best]
    assert files(best / "outputs") == {"model.pt": "80\n", "curve.csv": "80\n"}
    assert (best / "loss").read_text() == "80\n" and len(list(best.glob("events.*"))) == 1
    small = best.parent.parent / "small-outputs"
    for id, value in enumerate((100, 90, 80, 95, 7)):
        assert files(small / str(id) / "outputs") == {"curve.csv": f"{value}\n"}
    assert lab.json("show", 3)["outputs"] == str(small / "3")
    assert not (lab.root / "outputs").exists()
    lab.ratchet("gc")
    assert sorted(path.name for path in small.iterdir()) == ["0", "1", "2"]


def test_no_link_that_a_step_leaves_leads_the_outputs_elsewhere(lab):
    (lab.shared / "mine").write_text("mine")
    tricks = f'ln -s {lab.shared} "$RATCHET_OUT/outputs"; ln -s {lab.shared} linked; echo x > outputs/x'
    lab.configure(
        evaluate={"run": f"{tricks}; echo loss: 1", "score": None, "outputs": ["outputs/", "linked"]}
    )
    lab.run(0)
    assert files(lab.shared) == {"mine": "mine"}
    assert files(next(lab.root.glob("runs/*/small-outputs/0"))) == {"outputs/x": "x\n"}


def test_a_stored_run_goes_on_when_outputs_are_named(lab):
    lab.run(0)
    lab.configure(evaluate={"outputs": "outputs/"})
    lab.write({"outputs/mine.pt": ""})
    assert len(lab.run(1)) == 2
    assert "Uncommitted" not in lab.last.output


@pytest.mark.parametrize(
    ("changes", "advice"),
    [
        ({"link": ["data"], "evaluate": {"outputs": ["data/out/"]}}, "take data out of `link`"),
        ({"evaluate": {"outputs": ["runs/"]}}, 'runs_dir = ".ratchet"'),
        ({"evaluate": {"outputs": ["../out"]}}, "inside the repository"),
        ({"evaluate": {"outputs": ["out\\"]}}, "backslash"),
    ],
)
def test_an_output_that_cannot_be_written_is_refused(lab, changes, advice):
    lab.configure(**changes)
    assert advice in lab.ratchet("run", "--experiments", 0, code=2).stderr


def test_the_oldest_small_files_go_at_the_cap_also_after_a_restart(tmp_path):
    folder, curve = RunFolder(tmp_path), {"curve": b"x" * 2**20}
    for id in range(8, 13):
        SmallOutputs(folder, limit=int(3.5 * 2**20)).write(id, curve)
    assert sorted(path.name for path in folder.small_outputs(0).parent.iterdir()) == ["10", "11", "12"]
