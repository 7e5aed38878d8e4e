"""Merging line by line."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ratchet import changes
from ratchet.records import EXECUTABLE, Edit, File

seeded = settings(derandomize=True, deadline=None, max_examples=150)
ENCODINGS = st.sampled_from([("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
ACTIONS = st.lists(st.sampled_from(["same", "first", "second"]), min_size=1, max_size=12)


def file(lines, encoding=("utf-8", "\n")):
    return File("".join(line + encoding[1] for line in lines).encode(encoding[0]))


@seeded
@given(ACTIONS, ENCODINGS)
def test_changes_to_different_lines_merge_in_either_order(actions, encoding):
    def version(*sides):
        return file(
            [f"größe{n} = {side if side in sides else 0}" for n, side in enumerate(actions)], encoding
        )

    first, second = ((Edit("f", version(), version(side)),) for side in ("first", "second"))
    for one, other in ((first, second), (second, first)):
        assert changes.combine(one, other) == (Edit("f", version(), version("first", "second")),)
        carried = changes.carry(one, lambda _, other=other: other[0].after)
        assert [edit.after for edit in carried] in ([version("first", "second")], [])
        assert bool(carried) == (one[0].before != one[0].after)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (file("aXc"), file("aYc")),
        (file("aXc"), file("ac")),
        (file("abXc"), file("abYc")),
        (file("aXc"), None),
        (None, file("aYc")),
    ],
)
def test_two_changes_to_one_place_conflict(ours, theirs):
    with pytest.raises(changes.Conflict):
        changes.carry((Edit("f", file("abc"), ours),), lambda _: theirs)


def test_a_mode_and_an_insertion_are_carried_past_a_deletion():
    ours = File(file("abcdX").data, EXECUTABLE)
    (edit,) = changes.carry((Edit("f", file("abcd"), ours),), lambda _: file("bcd"))
    assert edit.after == File(file("bcdX").data, EXECUTABLE)
