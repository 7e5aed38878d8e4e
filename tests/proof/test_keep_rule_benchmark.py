import os
from pathlib import Path

import pytest

from benchmarks import keep_rule
from ratchet.judge import Question
from ratchet.proof import prover


@pytest.mark.parametrize("part", ["progress", "idle", "luck"])
def test_a_small_share_of_the_benchmark_meets_its_targets(capsys, part):
    assert keep_rule.main(["--share", "0.01", "--part", part]) == 0, capsys.readouterr().out


def test_the_benchmark_fails_a_judge_that_keeps_luck(monkeypatch, capsys):
    monkeypatch.setattr(prover, "proof_question", lambda _: Question(0.5, 1))
    monkeypatch.setattr(keep_rule, "MACHINES", {"steady": keep_rule.World()})
    assert keep_rule.main(["--share", "0.02", "--part", "luck"]) == 1
    lines = capsys.readouterr().out.splitlines()
    assert any(line.startswith("steady") and line.endswith("MISSED") for line in lines)


@pytest.mark.parametrize("text", ["0.1\n", "many\n"])
def test_an_unusable_effects_file_is_refused(tmp_path, capsys, text):
    (path := tmp_path / "gains").write_text(text)
    with pytest.raises(SystemExit, match="2"):
        keep_rule.main(["--effects", str(path)])
    assert f"cannot use {path}" in capsys.readouterr().err


@pytest.mark.long
def test_effects_from_a_real_log_meet_their_targets(capsys):
    folder = os.environ.get("RATCHET_TEST_DATA")
    if not folder or not (path := Path(folder, "effects.txt")).is_file():
        pytest.skip("RATCHET_TEST_DATA does not name a folder with effects.txt")
    assert keep_rule.main(["--effects", str(path)]) == 0, capsys.readouterr().out
