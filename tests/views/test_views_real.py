"""The views of a run that the daemon made, with a scripted model behind the real SDK."""

from pathlib import Path

import pytest

from tests.lab import MODEL
from tests.model_server import ModelServer, call, set_environment, text


def propose(value):
    return [call("edit", path=MODEL, old="B=0", new=f"B={value}"), text(f"Hypothesis: set B to {value}")]


@pytest.mark.long
def test_every_view_agrees_with_what_happened(lab, monkeypatch, tmp_path):
    script = [
        *propose(5),
        *propose("none"),
        call("view", path="absent"),
        *propose(-10),
        text('{"findings": []}'),
    ]
    lab.configure(
        agent={"kind": "claude", "command": None},
        evaluate={"checks": [f"! grep -q none {MODEL}"]},
        team={"router": False, "repair": False, "memory": False},
    )
    with ModelServer(script) as server:
        set_environment(monkeypatch, server.environment(tmp_path))
        log = lab.run(3)
    assert [row["outcome"] for row in log] == ["baseline", "discarded", "rejected", "kept"]

    status, stats = lab.status(), lab.json("stats")
    assert [(check["before"], check["after"], check["holds"]) for check in status["verified"]] == [
        (100, 90, True)
    ]
    assert (Path(status["outputs"]) / "loss").read_text() == "90\n"
    (route,), (proposer, sceptic) = stats["routes"], stats["roles"]
    assert (route["route"], route["kept"], route["gain"]) == ("strong", 1, 10)
    assert round(route["usd"], 9) == round(proposer["usd"] + sceptic["usd"], 9) == round(status["usd"], 9) > 0
    assert (proposer["steps"], proposer["tool_calls"], proposer["failed_calls"]) == (7, 4, 1)
    assert (stats["never_decisive"], stats["checks"]["rejected_experiments"]) == (["sceptic"], 1)

    trace = lab.ratchet("show", 3, "--trace").stdout
    for part in ("+B=-10", "loss: 90", "Lower the loss.", "view (failed)", "Turn 2: sceptic"):
        assert part in trace
    page = Path(lab.ratchet("report").stdout.strip()).read_text(encoding="utf-8")
    assert "<h1>Better on this data: loss 100 → 90, 10.0% lower</h1>" in page
    assert '<span class="added">+B=-10</span>' in page
