"""The loop, from the command line."""


def test_the_branch_holds_the_keeps_and_nothing_else(lab):
    lab.script("put A 90", "put A 95", "add 'exit 1'", "echo >> prepare/run.sh", "put B -5")
    log = lab.run(5)
    assert [(row["outcome"], row["value"]) for row in log] == [
        ("baseline", 100),
        ("kept", 90),
        ("discarded", 95),
        ("crashed", None),
        ("rejected", None),
        ("kept", 85),
    ]
    assert lab.branch() == [log[1]["commit"], log[5]["commit"]]
