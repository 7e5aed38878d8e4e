"""Merging line by line."""

import difflib
import random
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ratchet import changes
from ratchet.alignment import Alignment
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
        carried = changes.rebase(one, lambda _, other=other: other[0].after)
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
        changes.rebase((Edit("f", file("abc"), ours),), lambda _: theirs)


def test_a_mode_and_an_insertion_are_carried_past_a_deletion():
    ours = File(file("abcdX").data, EXECUTABLE)
    (edit,) = changes.rebase((Edit("f", file("abcd"), ours),), lambda _: file("bcd"))
    assert edit.after == File(file("bcdX").data, EXECUTABLE)


def test_a_merge_keeps_bytes_that_are_not_utf_8_and_a_mark_that_one_side_added():
    edit = Edit("f", File(b"a\n\xe9\r\nc"), File(b"\xef\xbb\xbfA\n\xe9\r\nc"))
    assert changes.merge(edit, File(b"a\n\xe9\r\n\xff")) == File(b"\xef\xbb\xbfA\n\xe9\r\n\xff")


@pytest.mark.parametrize(
    "other", ["a\nb\nC\n".encode("utf-16") + b"x", b"a\nb\nC\n"], ids=["damaged", "UTF-8"]
)
def test_a_merge_that_would_change_other_bytes_conflicts(other):
    edit = Edit("f", file("abc", ("utf-16", "\n")), file("Abc", ("utf-16", "\n")))
    with pytest.raises(changes.Conflict):
        changes.merge(edit, File(other))


LINES = st.lists(st.sampled_from("abcde"), max_size=30)
TABLES = {
    "distinct": lambda draw, n: n,
    "some hundred values": lambda draw, n: draw.randrange(256),
    "bits": lambda draw, n: draw.randrange(2),
    "periodic": lambda draw, n: n % 150,
    "zeros": lambda draw, n: 0,
}


def table(kind, length):
    draw = random.Random(0)
    return [f"{TABLES[kind](draw, n)}," for n in range(length)]


def edited(lines, side, insert=False):
    """Side 0 and side 1 each replace four lines, at places that interleave."""
    lines = list(lines)
    for n in range(1 + side, 9, 2):
        lines[len(lines) * n // 10] = f"changed {n},"
    return [*lines[:7], "inserted,", *lines[7:]] if insert else lines


@seeded
@given(LINES, LINES)
def test_the_diff_of_a_small_file_is_difflibs(old, new):
    expected = "\n".join(difflib.unified_diff(old, new, "a/f", "b/f", lineterm=""))
    assert old == new or changes.diff((Edit("f", file(old), file(new)),)) == expected


@pytest.mark.parametrize("insert", [False, True])
@pytest.mark.parametrize("kind", TABLES)
def test_changes_to_a_long_table_merge_exactly(kind, insert):
    base = table(kind, 60_000)
    ours = (Edit("f", file(base), file(edited(base, 0, insert))),)
    (merged,) = changes.rebase(ours, lambda _: file(edited(base, 1)))
    if kind == "zeros" and insert:  # where among equal lines one was added cannot be told
        assert sorted(changes.lines(merged.after)) == sorted(
            changes.lines(file(edited(edited(base, 1), 0, insert)))
        )
    else:
        assert merged.after == file(edited(edited(base, 1), 0, insert))
    assert sum(line[0] in "+-" for line in changes.diff(ours).splitlines()[2:]) == 8 + insert


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("kind", TABLES)
def test_the_work_of_aligning_a_table_is_linear(kind, shuffle):
    old = table(kind, 12_000)
    new = random.Random(1).sample(old, len(old))[1:] if shuffle else edited(old, 0, insert=True)
    executed = 0

    def count(frame, event, argument):
        nonlocal executed
        executed += 1
        assert executed < 1000 * len(old)  # lines of Python; difflib alone runs up to 2,000 for each line
        return count

    tracer = sys.gettrace()
    sys.settrace(count)
    try:
        Alignment(old, new).get_opcodes()
    finally:
        sys.settrace(tracer)
    assert executed > len(old)


@seeded
@given(
    st.integers(0, 10**6).map(random.Random), st.sampled_from(list(TABLES)), st.sampled_from([1, 5, 40, 400])
)
def test_an_alignment_matches_only_equal_lines_and_covers_both_versions(draw, kind, edits):
    old = table(kind, 500)
    new = list(old)
    for _ in range(edits):
        at = draw.randrange(len(new) + 1)
        new[at : at + draw.randrange(3)] = draw.choices(["0,", "1,", "x"], k=draw.randrange(3))
    codes = Alignment(old, new).get_opcodes()
    assert [line for _, a, b, _, _ in codes for line in old[a:b]] == old
    assert [line for tag, a, b, c, d in codes for line in (old[a:b] if tag == "equal" else new[c:d])] == new


@pytest.mark.skipif(not shutil.which("patch"), reason="patch is not installed")
def test_patch_applies_a_recorded_diff_to_the_byte(tmp_path):
    draw, edits = random.Random(0), []
    pieces = (b"a\n", b"b\r\n", b"\x0c\n", b"\xff c\n", b"@@ d\n", b"\n", b"e\rf\n", b"-- g\n")
    for n in range(60):
        old, new = (
            b"".join(draw.choices(pieces, k=draw.randint(1, 12))) + draw.choice((b"", b"end")) for _ in "ab"
        )
        edits.append(Edit(f"file {n}", None if n % 10 == 0 else File(old), File(new)))
        if edits[-1].before:
            (tmp_path / edits[-1].path).write_bytes(old)
    subprocess.run(["patch", "-sp1"], input=changes.patch(tuple(edits)), cwd=tmp_path, check=True)
    assert all((tmp_path / edit.path).read_bytes() == edit.after.data for edit in edits)


@pytest.mark.parametrize(
    ("before", "after", "other"),
    [
        ("ab", "aXb", "AXb"),  # the line above has changed
        ("ab", "aXb", "aXB"),
        ("ab", "aXb", "a#Xb"),
        ("ab", "aXb", "Xb"),
        ("a b", "a X b", "A X b"),  # the added lines can be aligned in two places
        ("abc", "aXYc", "AXY#c"),
    ],
)
def test_an_edit_that_is_there_is_not_made_again(before, after, other):
    assert changes.rebase((Edit("f", file(before), file(after)),), lambda _: file(other)) == ()


def test_an_added_line_that_may_be_there_in_another_form_conflicts():
    with pytest.raises(changes.Conflict):
        changes.merge(Edit("f", file("ab"), file("aXb")), file("Axb"))


def mutated(draw, lines, mark):
    """Replaces, adds and removes a few lines. Each new one is unique, and some bring an empty one along."""
    lines = list(lines)
    for n in range(draw.randint(1, 3)):
        at, new = draw.randrange(len(lines) + 1), f"{mark}{n}"
        lines[at : at + draw.randrange(2)] = draw.choice([[], [new], [new], [new, ""]])
    return lines


def test_moving_a_change_twice_is_moving_it_once_and_undoing_it_is_nothing():
    draw, counts, reordered = random.Random(0), Counter(), 0
    for _ in range(3000):
        base = [draw.choice([f"line{n}", f"line{n}", ""]) for n in range(8)]
        after = mutated(draw, base, "ours")
        edit, other = Edit("f", file(base), file(after)), file(mutated(draw, base, "theirs"))
        with suppress(changes.Conflict):
            later = mutated(draw, after, "later")
            again = [line for line in changes.lines(changes.merge(edit, file(later))) if line.strip()]
            assert len(again) == len(set(again)), "|".join(map(",".join, (base, after, later, again)))
            counts["on a later version"] += 1
        with suppress(changes.Conflict):
            once = changes.merge(edit, other)
            twice = changes.merge(edit, once)
            assert twice.data.split() == once.data.split(), (base, after, other)
            counts["twice"] += 1
            counts["twice, to the empty line"] += twice == once
            removed = {line.encode() for line in base if line not in after}
            if removed - {b""} <= set(
                other.data.split()
            ):  # or the undo rightly brings back what both removed
                undone = changes.merge(*changes.reverse((edit,)), once)
                counts["undone"] += 1
                reordered += undone.data.split() != other.data.split()
    # Where a line comes back beside a new one, with only empty lines around, the files do not say which is first.
    assert reordered < counts["undone"] / 200
    assert min(counts.values()) > 1000, counts


@pytest.mark.parametrize(("there", "new"), [("g/y", "g"), ("g", "g/y/z")])
def test_a_file_and_a_folder_of_one_name_conflict(there, new):
    tree, added = changes.Tree({there: file("a")}, lambda entry: entry), Edit(new, None, file("b"))
    with pytest.raises(changes.Conflict, match=new):
        tree.take((added,))
    assert tree.take((Edit(there, file("a"), None), added))[1] == added
    with pytest.raises(changes.Conflict, match=there):
        tree.take((Edit(there, None, file("a")),))
