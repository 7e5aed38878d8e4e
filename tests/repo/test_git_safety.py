"""A run leaves the user's repository as it was, loses no attempt, and measures exactly what it commits."""

import csv
import io
import os
import shlex
import shutil
import subprocess

import pytest

from tests.cases import EXTRA, WITH_EXTRA, Case, play, running, write
from tests.lab import FILES, MODEL, SETTINGS, Lab
from tests.repo.snapshots import snapshot

AS_USER = ("-c", "user.name=t", "-c", "user.email=t@localhost")


def test_the_checkout_is_byte_for_byte_what_it_was(lab, monkeypatch):
    lab.commit({**WITH_EXTRA, ".gitignore": "*.ckpt\n"})
    lab.write({MODEL: "A=1\n"})
    lab.git(*AS_USER, "stash")
    lab.write({"staged.txt": "staged"})
    lab.git("add", "staged.txt")
    lab.write({MODEL: "A=2\n", "playground/notes.txt": "untracked", "playground/last.ckpt": "ignored"})
    lab.configure(sandbox={"level": "none"})  # so that nothing but the private copies protects it
    wipe = "git reset -q --hard; git clean -qfdx; git stash clear; git checkout -qb mine"
    lab.script(f"{wipe}; put A 90; git commit -qam mine", running(f"{wipe}; rm -r playground"), "put B -1")
    before, refs = snapshot(lab.root), lab.git("for-each-ref")
    with monkeypatch.context() as as_in_a_hook:
        as_in_a_hook.setenv("GIT_DIR", str(lab.root / ".git"))
        as_in_a_hook.setenv("GIT_INDEX_FILE", str(lab.root / ".git/index"))
        log = lab.run(3)
    assert [row["value"] for row in log] == [100, 90, 90, 89]
    assert snapshot(lab.root) == before
    assert [ref for ref in lab.git("for-each-ref").splitlines() if "ratchet" not in ref] == refs.splitlines()
    assert "runs" not in lab.git("status", "--porcelain")
    assert f"Uncommitted changes are not part of the run: {MODEL}" in lab.last.output


def test_every_attempt_survives_a_collection_of_garbage(lab):
    rows = play(
        lab,
        Case("put A 90", "kept"),
        Case("put A 95", "discarded"),
        Case("add 'exit 3'", "crashed"),
        Case("put A 1; echo >> prepare/run.sh", "rejected"),
        Case("put A 2; echo '[submodule \"../x\"]\nurl = -x' > .gitmodules", "rejected", ".gitmodules"),
        Case("put A 3; mkdir playground/.GIT; echo > playground/.GIT/config", "rejected", ".GIT"),
    )
    lab.git("reflog", "expire", "--expire=now", "--all")
    lab.git("gc", "-q", "--prune=now")
    lab.git("fsck", "--strict")
    run = lab.status()["run"]
    for row, line in zip(rows, ("A=90", "A=95", "exit 3", "A=1", "A=2", "A=3"), strict=True):
        assert lab.git("rev-parse", f"refs/ratchet/{run}/{row['id']}") == row["commit"]
        assert line in lab.git("show", f"{row['commit']}:{MODEL}").splitlines()


def test_nothing_of_one_evaluation_or_proposal_reaches_the_next(lab):
    start = f"""
        test -z "$(ls -A "$RATCHET_OUT")$(ls "$TMPDIR")" && test -x prepare/tool && test -s prepare/table || exit 9
        test "$(echo * playground/* playground/.[a-z]*)" = "$EXPECTED" || exit 8
        {WITH_EXTRA["prepare/run.sh"]}
    """
    expected = f"playground prepare program.md ratchet.toml {EXTRA} {MODEL} playground/.gitignore"
    lab.configure(evaluate={"env": {"EXPECTED": expected}}, sandbox={"level": "none"})
    lab.write({"prepare/tool": ""})
    (lab.root / "prepare/tool").chmod(0o755)
    lab.commit(
        {**WITH_EXTRA, "prepare/run.sh": start, "prepare/table": "1", "playground/.gitignore": "*.ckpt"}
    )
    litter = """
        mkdir -p playground/__pycache__/shut; echo > playground/__pycache__/shut/model.pyc
        chmod 0 playground/__pycache__/shut; mkfifo pipe; git init -q playground
        echo > result.txt; echo > playground/last.ckpt; echo > "$RATCHET_OUT/old"; echo > "$TMPDIR/old"
    """
    same_size_and_time = f"cp -p {MODEL} m; sed s/100/001/ m > {MODEL}; touch -r m {MODEL}"
    play(
        lab,
        Case(running(litter + same_size_and_time), "discarded", value=100),
        Case(running(": 2"), "discarded", value=100),
        Case(running("chmod -x prepare/tool; rm prepare/table"), "rejected"),
        Case(running('mv playground "$TMPDIR/p"; ln -s "$TMPDIR/p" playground'), "discarded", value=100),
        Case(running('rm "$RATCHET_OUT/loss"'), "crashed"),
        Case("echo > playground/new.txt; echo > playground/a.ckpt", "crashed", "exited with 8"),
        Case("test ! -e playground/new.txt && test ! -e playground/a.ckpt && put A 90", "kept", value=90),
    )


def test_a_keep_is_the_very_tree_that_the_agent_left(lab):
    listing = "find playground -type f | sort | xargs cksum; find playground -type f -perm -100"
    lab.configure(evaluate={"run": f"sh prepare/run.sh; {listing}"})
    lab.commit({"playground/part": "file\n", "playground/parts/one": "1\n", "playground/old": "old\n"})
    rows = play(
        lab,
        Case("put A 90; cd playground; rm part; mkdir part; echo 2 > part/two", "kept"),
        Case("put A 80; cd playground; rm -r parts; echo 3 > parts; mv old new; chmod +x new", "kept"),
        Case("put A 70; printf 'a\\r\\n\\0\\377' > playground/bytes; : > playground/empty", "kept"),
    )
    lab.git("checkout", "-q", rows[-1]["commit"], "--no-overlay", "--", "playground")
    assert lab.git("ls-files", "playground").replace("playground/", "").split() == [
        *("bytes", "empty", "model.sh", "new", "part/two", "parts")
    ]
    committed = subprocess.check_output(listing, shell=True, cwd=lab.root, text=True)
    assert committed.endswith("\nplayground/new\n")
    assert (lab.root / "runs" / lab.status()["run"] / "logs/3.log").read_text() == f"{committed}loss: 70\n"
    assert (lab.root / "playground/bytes").read_bytes() == b"a\r\n\0\xff"


def test_commits_need_no_identity_and_meet_no_hook_or_signer(lab):
    alarm = lab.shared / "alarm"
    hooks = ("pre-commit", "commit-msg", "post-commit", "post-checkout", "reference-transaction", "signer")
    lab.write({f".git/hooks/{name}": f"#!/bin/sh\necho $0 >> '{alarm}'\nexit 1\n" for name in hooks})
    for name in hooks:
        (lab.root / ".git/hooks" / name).chmod(0o755)
    signer = str(lab.root / ".git/hooks/signer")
    for key, value in {"commit.gpgsign": "true", "gpg.program": signer, "user.useConfigOnly": "true"}.items():
        lab.git("config", key, value)
    (row,) = play(lab, Case("put A 90", "kept"))
    assert "gpgsig" not in lab.git("cat-file", "commit", row["commit"])
    assert not alarm.exists()
    assert subprocess.run(["git", "branch", "mine"], cwd=lab.root, capture_output=True).returncode
    assert alarm.exists()


def test_a_hypothesis_stays_text_wherever_it_goes(lab):
    alarm = lab.shared / "alarm"
    text = f"=1+1 $(touch {alarm}) `touch {alarm}` \"; ' <script>x</script> [bold]b[/bold] %s"
    said = shlex.quote(f"Hypothesis: {text}\t\x1b[2J\x1b]0;title\x07end")
    (row,) = play(lab, Case(f"put A 90 > /dev/null; printf '%s\\n' {said}", "kept"))
    assert row["hypothesis"] == lab.git("log", "-1", "--format=%s", row["commit"]) == f"{text} end"
    shown = lab.ratchet("show", 1).stdout
    assert "[bold]b[/bold]" in shown
    assert "\x1b" not in shown + lab.last.output + lab.ratchet("log").stdout + lab.ratchet("status").stdout
    table = list(csv.DictReader(io.StringIO(lab.ratchet("export", "--format", "csv").stdout)))
    assert table[1]["hypothesis"] == f"'{text} end"
    lab.ratchet("report", "-o", lab.shared / "report.html")
    page = (lab.shared / "report.html").read_text()
    assert "&lt;script&gt;x" in page
    assert "<script>x" not in page
    assert not alarm.exists()


def test_the_copies_have_links_what_setup_made_and_submodules(lab, tmp_path):
    inner = Lab(tmp_path / "inner", {"deep.sh": "DEEP=1\n"})
    library = Lab(tmp_path / "library", {"lib.sh": "LIB=20\n"})
    for outer, source, name in ((library, inner, "inner"), (lab, library, "playground/vendor")):
        outer.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", str(source.root), name)
        outer.commit({})
    lab.git("-c", "protocol.file.allow=always", "submodule", "update", "-q", "--init", "--recursive")
    uses = ". playground/vendor/lib.sh; . playground/vendor/inner/deep.sh; . data/d.sh; . ./made.sh"
    run = f'set -e; . ./{MODEL}; {uses}; echo $((A + DEEP + LIB + DATA + MADE)) > "$RATCHET_OUT/loss"'
    lab.commit({"prepare/run.sh": run, ".gitignore": "data/\n"})
    lab.write({"data/d.sh": "DATA=300\n", "playground/vendor/lib.sh": "LIB=uncommitted\n"})
    setup = f"echo MADE=4000 > made.sh; echo once >> '{lab.shared}/setups'"
    lab.configure(link=["data"], evaluate={"setup": setup})
    rows = play(
        lab,
        Case("echo LIB=0 > playground/vendor/lib.sh", "rejected", "playground/vendor/lib.sh"),
        Case(f"git clean -qfd; {uses}; put A $((LIB + DEEP))", "kept", value=4342),
    )
    assert lab.git("diff", "--name-only", "HEAD", rows[1]["commit"]) == MODEL
    lab.ratchet("verify")
    assert (lab.shared / "setups").read_text() == "once\n"


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="git-lfs is not installed")
@pytest.mark.parametrize("flags", [[], ["--skip-smudge"]])
def test_the_copies_have_the_content_of_lfs_files(lab, flags):
    lab.git("lfs", "install", "--local", *flags)
    lab.git("lfs", "track", "*.bin")
    run = f'. ./{MODEL}; . playground/w.bin; echo $((A + W)) > "$RATCHET_OUT/loss"'
    lab.commit({"playground/w.bin": "W=5000\n", "prepare/run.sh": run})
    assert "git-lfs" in lab.git("show", "HEAD:playground/w.bin")
    rows = play(
        lab,
        Case("echo W=0 > playground/w.bin", "rejected", "playground/w.bin"),
        Case("git clean -qfd; grep -q W=5000 playground/w.bin && put A 90", "kept", value=5090),
    )
    assert lab.git("diff", "--name-only", "HEAD", rows[1]["commit"]) == MODEL


def test_the_copies_show_files_through_the_repositorys_filters(lab):
    for key in ("clean", "smudge"):
        lab.git("config", f"filter.swap.{key}", "tr 0-9 9876543210")
    lab.commit({".gitattributes": "*.swapped filter=swap\n", "prepare/b.swapped": "B=12\n"})
    lab.commit({"prepare/run.sh": FILES["prepare/run.sh"].replace("\n", "\n. prepare/b.swapped\n", 1)})
    assert lab.git("show", "HEAD:prepare/b.swapped") == "B=87"
    play(lab, Case("put A 90", "kept", value=102))


def test_paths_may_have_spaces_quotes_and_any_script(tmp_path, level):
    model, answers = "моя модель/重み 1.sh", "ответы [x]/正解.txt"
    files = {
        model: "A=100\n",
        answers: "7\n",
        "μέθοδος 1.md": "Lower the loss.\n",
        "run it.sh": f'. "./{model}"; . "données brutes/b"; echo $((A + B)) > "$RATCHET_OUT/loss"',
        "score.sh": f'echo "損失: $(($(cat "$RATCHET_OUT/loss") + $(cat "{answers}")))"',
    }
    lab = Lab(tmp_path / "my résumé (実験) $x", files, SETTINGS)
    lab.write({"données brutes/b": "B=0\n"})
    lab.configure(
        editable=["моя модель/"],
        hidden=["ответы \\[x\\]/"],
        link=["données brutes"],
        program="μέθοδος 1.md",
        runs_dir="mes essais",
        metric={"name": "損失"},
        evaluate={"run": "sh 'run it.sh'", "score": "sh score.sh"},
        sandbox={"level": str(level)},
    )
    odd = "моя модель/\"a\\b'\n*.txt"
    rows = play(
        lab,
        Case("echo >> 'run it.sh'", "rejected", "run it.sh"),
        Case(f"test ! -e '{answers}' && {write(model, 'A=90')} && {write(odd, 'x')}", "kept", value=97),
    )
    changed = lab.git("diff", "--name-only", "-z", "HEAD", rows[1]["commit"])
    assert set(changed.split("\0")) == {odd, model, ""}
    assert model in lab.ratchet("show", 2).stdout
    assert not os.path.exists(lab.root / "runs")
