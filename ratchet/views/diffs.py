"""An experiment's diff, of bounded size."""

from ratchet import changes
from ratchet.errors import RatchetError
from ratchet.project import Project
from ratchet.repo.git import Repository

LINES, CHARACTERS = 400, 40_000
BLOB_BYTES = 4 * 2**20  # of all files before and after


def read_diffs(project: Project, commits: list[str]) -> dict[str, str]:
    """By commit. One that git no longer has is left out."""
    try:
        with Repository(project.root) as repository:
            return {sha: diff for sha in commits if (diff := _diff(repository, sha)) is not None}
    except RatchetError:
        return {}


def _diff(repository: Repository, sha: str) -> str | None:
    try:
        diff = changes.diff(repository.change(sha)) if _size(repository, sha) <= BLOB_BYTES else None
    except RatchetError:
        return None
    if diff is None:
        return f"… too large to show: see `git show {sha[:12]}`"
    shown = "\n".join(diff[:CHARACTERS].split("\n")[:LINES])
    return shown if shown == diff else f"{shown}\n… cut short: see `git show {sha[:12]}`"


def _size(repository: Repository, sha: str) -> int:
    about = repository.names("diff-tree", "-rz", "--no-renames", "--no-commit-id", sha)[::2]
    blobs = "".join(f"{blob}\n" for line in about for blob in line.split()[2:4])
    sizes = repository.run("cat-file", "--batch-check=%(objectsize)", stdin=blobs.encode())
    return sum(int(size) for size in sizes.splitlines() if size.isdigit())


def kind(line: str) -> str:
    """What a line of a diff is: file, place, added, removed or same."""
    if line.startswith(("--- a/", "+++ b/", "--- /dev/null", "+++ /dev/null")):
        return "file"
    return {"@": "place", "…": "place", "+": "added", "-": "removed"}.get(line[:1], "same")
