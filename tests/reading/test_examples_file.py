"""The file of `metric.examples`, as people write it, and the third that is set aside."""

import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ratchet.reading.examples import read_examples
from ratchet.reading.printed import Unreadable
from ratchet.services.examples import report_on

LINES = [json.dumps({"id": f"q{n}", "value": n % 2, "note": f"é {n}"}, ensure_ascii=False) for n in range(30)]


def read(lines, goal="maximize"):
    return read_examples("\n".join(lines).encode(), goal)


def facts(found):
    return found.digest, found.ids, found.shown.mean, found.aside.mean, found.notes


@pytest.mark.parametrize(
    "data",
    [
        ("\r\n".join(LINES) + "\r\n\r\n").encode("utf-8-sig"),
        "\n".join(LINES).encode("utf-16"),
        "\n \n".join(reversed(LINES)).encode(),
        "\n".join(LINES).replace('": 1,', '": true,').replace('": 0,', '": 0.0, "more": [1],').encode(),
    ],
    ids=["windows", "utf-16", "reordered", "booleans"],
)
def test_it_reads_the_same_however_it_is_saved(data):
    assert facts(read_examples(data, "maximize")) == facts(read(LINES))


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("{'id': 'secret'}", "line 31 is not a JSON object"),
        ('["secret"]', "line 31 is not a JSON object"),
        ('{"id": "secret", "value": "1"}', "line 31 has no `value` that is a finite number"),
        ('{"id": "secret", "value": NaN}', "line 31 has no `value` that is a finite number"),
        (f'{{"id": "secret", "value": {10**400}}}', "line 31 has no `value` that is a finite number"),
        ('{"id": "secret"}', "line 31 has no `value` that is a finite number"),
        ('{"value": 1}', "line 31 has no `id` that is a string or a number"),
        ('{"id": "q2", "value": 1}', "line 31 has the same id as line 3"),
        (
            '{"id": 1, "value": 1, "group": ["secret"]}',
            "the `group` of line 31 is neither a string nor a number",
        ),
    ],
    ids=range(9),
)
def test_a_bad_line_is_named_and_not_quoted(line, error):
    with pytest.raises(Unreadable) as raised:
        read([*LINES, line])
    assert str(raised.value) == error


@pytest.mark.parametrize("lines", [[], LINES[:5], [line[:-1] + ', "group": 1}' for line in LINES]])
def test_too_few_are_refused(lines):
    with pytest.raises(Unreadable, match="at least 6 examples or groups"):
        read(lines)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.integers(1, 4), min_size=6, max_size=40), st.integers(0, 99))
def test_a_third_of_the_groups_is_set_aside_whole_and_leaves_no_trace_in_the_rest(sizes, seed):
    draw = random.Random(seed)
    rows = [
        {"id": f"{group}.{n}", "group": group, "value": draw.random()}
        for group, size in enumerate(sizes)
        for n in range(size)
    ]
    found = read(map(json.dumps, rows))
    aside = {row["group"] for row in rows if row["id"] not in found.ids}
    assert len(aside) == -(-len(sizes) // 3)
    assert len(found.ids) == sum(row["group"] not in aside for row in rows)
    other = read(
        json.dumps(row | {"value": -9, "note": "x"} if row["group"] in aside else row) for row in rows
    )
    assert (other.shown.mean, other.aside.mean) == (found.shown.mean, -9)
    assert report_on(other, None, "maximize") == report_on(found, None, "maximize")


def test_the_worst_come_first_whatever_the_goal():
    lines = [json.dumps({"id": n, "value": n}) for n in range(30)]
    for goal, descending in (("minimize", True), ("maximize", False)):
        values = [value for _, value, _ in report_on(read(lines, goal), None, goal).worst]
        assert len(values) == 19 and values == sorted(values, reverse=descending)
