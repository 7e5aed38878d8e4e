"""`setup` and `build` can ask git for the version, and for no file."""

from contextlib import closing

import pytest

from tests.evaluation.rig import Rig

DESCRIBE = "git describe --tags --dirty --always"


@pytest.mark.parametrize("since_tag", [None, 0, 2])
def test_git_describe_works_and_shows_nothing_hidden(lab, since_tag):
    lab.commit({"answers.txt": "the secret"})
    if since_tag is not None:
        lab.git("tag", "v1.2")
    for n in range(since_tag or 0):
        lab.commit({"notes.txt": str(n)})
    version = lab.git("describe", "--tags", "--always")
    build = (
        f"{DESCRIBE} > built && git status --porcelain && git cat-file --batch-all-objects --batch > objects"
    )
    lab.configure(hidden=["answers.txt"], evaluate={"setup": f"{DESCRIBE} > set-up", "build": build})
    with closing(Rig(lab)) as rig:
        said = rig.said("cat set-up built; grep -ac -e secret -e answers objects; ls -d .git 2>/dev/null")
    assert said == [version, version, "0"]


def test_each_way_of_asking_for_the_version_gets_its_own_tag(lab):
    lab.git("-c", "user.name=t", "-c", "user.email=t@localhost", "tag", "-am", "release", "v1.2")
    lab.commit({"notes.txt": "1"})
    lab.git("tag", "nightly-2024")
    lab.commit({"notes.txt": "2"})
    asked = ("describe", "describe --tags", "describe --tags --match=v*", "rev-list --count HEAD")
    lab.configure(evaluate={"build": f"({'; '.join(f'git {words}' for words in asked)}) > built"})
    with closing(Rig(lab)) as rig:
        assert rig.said("cat built") == [lab.git(*words.split()) for words in asked]
