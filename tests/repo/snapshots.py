"""Records a checkout's files, to show that a command left them alone."""


def snapshot(root):
    """Every file of the checkout and of its `.git`, but for ratchet's folder, objects and refs."""
    theirs = [
        path
        for path in root.rglob("*")
        if not path.is_relative_to(root / "runs")
        and not path.is_relative_to(root / ".git/objects")
        and not (path.is_relative_to(root / ".git") and "ratchet" in str(path.relative_to(root)))
        and not path.is_dir()
    ]
    return {path: (path.read_bytes(), path.stat().st_mode, path.stat().st_mtime_ns) for path in theirs}
