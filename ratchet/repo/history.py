"""Makes a stand-in for `.git`, from which `setup` and `build` can learn the version and nothing else."""

import re
import zlib
from pathlib import Path

from ratchet.repo.files import Entry, empty, remove, walk
from ratchet.repo.git import Repository

GIT = ".git"


def stand_in(repository: Repository, sha: str, scratch: Path) -> dict[str, Entry]:
    """List the files of a git folder in which `git describe` says what it says of this commit.

    It has the commit's own header and message, the nearest tag, and empty commits in between. It has no file.
    """
    described = repository.text("describe", "--tags", "--long", "--match=*[0-9]*", sha, ok=(0, 128))
    found = re.fullmatch(r"(.+)-(\d+)-g([0-9a-f]+)", described)
    distance = int(found[2]) if found else 0
    date = repository.text("rev-list", "-1", "--format=%ct", sha).split()[-1]
    folder = empty(scratch) / GIT
    for name in ("refs", "info", f"objects/{sha[:2]}"):
        (folder / name).mkdir(parents=True)
    commit = repository.run("cat-file", "commit", sha)
    kind = "repositoryformatversion = 1\n[extensions]\nobjectformat = sha256\n" if len(sha) == 64 else ""
    (folder / "config").write_text(f"[core]\nabbrev = {len(found[3]) if found else 7}\n{kind}")
    (folder / "HEAD").write_text("ref: refs/heads/main\n")
    (folder / "info/exclude").write_text("*\n")  # so that the copy's files do not make it look dirty
    (folder / "objects" / sha[:2] / sha[2:]).write_bytes(
        zlib.compress(b"commit %d\0%b" % (len(commit), commit))
    )

    who = f"ratchet <ratchet@localhost> {date} +0000\ndata 0\n"
    stream = "".join(f"commit refs/stand-in\nmark :{n + 1}\ncommitter {who}" for n in range(distance + 1))
    stream += f"tag {found[1]}\nfrom {':1' if distance else sha}\ntagger {who}" if found else ""
    repository.run(
        f"--git-dir={folder}", "fast-import", "--quiet", stdin=stream.encode(errors="surrogateescape")
    )
    (folder / "refs/replace").mkdir()
    (folder / "refs/stand-in").rename(folder / "refs/replace" / sha)
    (folder / "HEAD").write_text(f"{sha}\n")
    files = {
        path: Entry(entry.mode, entry.content.read_bytes())
        for path, entry in walk(scratch, GIT)
        if isinstance(entry.content, Path)
    }
    remove(scratch)
    return files
