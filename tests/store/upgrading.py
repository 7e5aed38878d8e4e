"""How the JSON of an older release compares with today's."""


def as_upgraded(then):
    """What an older release printed, with the changes that CHANGELOG.md announces."""
    if isinstance(then, list):
        return list(map(as_upgraded, then))
    if not isinstance(then, dict):
        return then
    renamed = {"proven_with" if key == "parts" else key: value for key, value in then.items()}
    return {
        key: as_upgraded(value) for key, value in renamed.items() if key not in ("near_miss", "near_misses")
    }
