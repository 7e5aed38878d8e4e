"""Makes a stand-in for `.git`, from which `setup` and `build` can learn the version and nothing else."""

import re
import zlib
from pathlib import Path

from ratchet.repo.files import Entry, empty, remove, walk
from ratchet.repo.git import Repository

GIT = ".git"
# The ways in which builds ask for the version.
_QUESTIONS = ((), ("--tags",), ("--tags", "--match=*[0-9]*"), ("--tags", "--match=v*"))
_MOST_COMMITS = 20_000  # in a longer history, the commits are not counted right


def stand_in(repository: Repository, sha: str, scratch: Path) -> dict[str, Entry]:
    """List the files of a git folder in which `git describe` and `git rev-list --count` answer as for this commit.

    It has the commit's own header and message, the nearest tags, and empty commits below it. It has no file.
    """
    answers = (repository.text("describe", "--long", *flags, sha, ok=(0, 128)) for flags in _QUESTIONS)
    found = [it for answer in answers if (it := re.fullmatch(r"(.+)-(\d+)-g([0-9a-f]+)", answer))]
    distances = {it[1]: int(it[2]) for it in found}
    count = int(repository.text("rev-list", "--count", f"--max-count={_MOST_COMMITS}", sha))
    count = max([count, *(distance + 1 for distance in distances.values())])
    date = repository.text("rev-list", "-1", "--format=%ct", sha).split()[-1]
    folder = empty(scratch) / GIT
    for name in ("refs", "info", f"objects/{sha[:2]}"):
        (folder / name).mkdir(parents=True)
    commit = repository.run("cat-file", "commit", sha)
    kind = "repositoryformatversion = 1\n[extensions]\nobjectformat = sha256\n" if len(sha) == 64 else ""
    (folder / "config").write_text(f"[core]\nabbrev = {len(found[0][3]) if found else 7}\n{kind}")
    (folder / "HEAD").write_text("ref: refs/heads/main\n")
    (folder / "info/exclude").write_text("*\n")  # so that the copy's files do not make it look dirty
    (folder / "objects" / sha[:2] / sha[2:]).write_bytes(
        zlib.compress(b"commit %d\0%b" % (len(commit), commit))
    )

    who = f"ratchet <ratchet@localhost> {date} +0000\ndata 0\n"
    stream = "".join(f"commit refs/stand-in\nmark :{n + 1}\ncommitter {who}" for n in range(count))
    for tag, distance in distances.items():
        start = f"from {f':{count - distance}' if distance else sha}\n"
        annotated = repository.text("cat-file", "-t", f"refs/tags/{tag}", ok=(0, 128)) == "tag"
        stream += f"tag {tag}\n{start}tagger {who}" if annotated else f"reset refs/tags/{tag}\n{start}\n"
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
