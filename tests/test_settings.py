"""The settings and the method, as people write and save them."""

import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

from ratchet.config import Settings, validate
from ratchet.errors import SetupError
from ratchet.project import TEXT_LIMIT, Project
from ratchet.text import Decoded, decode, parse_duration
from tests.lab import SETTINGS, merged

seeded = settings(derandomize=True, deadline=None, max_examples=200)
CLEAN = "# größe 大小\n" + tomli_w.dumps(SETTINGS)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_any_encoding_and_line_end_reads_the_same(tmp_path, encoding, newline):
    for name in ("ratchet.toml", "program.md"):
        (tmp_path / name).write_bytes(CLEAN.replace("\n", newline).encode(encoding))
    project = Project(tmp_path)
    assert project.settings() == validate(SETTINGS, "")
    assert project.method(project.settings()) == CLEAN


def test_the_flag_comes_before_ratchet_toml_and_that_before_pyproject(tmp_path):
    def table(name):
        return merged(SETTINGS, {"metric": {"name": name}})

    (tmp_path / "pyproject.toml").write_text(tomli_w.dumps({"tool": {"ratchet": table("third")}}))
    assert Project(tmp_path).settings().metric.name == "third"
    (tmp_path / "ratchet.toml").write_text(tomli_w.dumps(table("second")))
    assert Project(tmp_path).settings().metric.name == "second"
    (tmp_path / "other.toml").write_text(tomli_w.dumps(table("first")))
    assert Project(tmp_path, tmp_path / "other.toml").settings().metric.name == "first"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"metric": {"goal": None}}, '`metric.goal` is required: "minimize" or "maximize"'),
        ({"metric": {"goal": "lower"}}, "'minimize' or 'maximize'"),
        ({"editble": []}, "did you mean `editable`"),
        ({"evaluate": {"hidden": []}}, "at the top"),
        ({"evaluate": {"timeout": "ten minutes"}}, "not a duration"),
        ({"evaluate": {"slots": 0}}, "`evaluate.slots`"),
        ({"evaluate": {"slots": 3, "gpus": [0, 1]}}, "one slot for each GPU"),
        ({"metric": {"limits": {"x": "330"}}}, "not a limit"),
        ({"metric": {"pattern": "no group"}}, "one group"),
        ({"link": ["../data"]}, "inside the repository"),
        ({"budget": {"usd": float("nan")}}, "`budget.usd`"),
    ],
)
def test_a_wrong_setting_is_named(change, words):
    with pytest.raises(SetupError) as error:
        validate(merged(SETTINGS, change), "ratchet.toml")
    assert words in str(error.value)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("x = “a”".encode(), "curly quotes"),
        (b"x = 0,5", "with a point"),
        (b"x = 10m", "need quotes"),
        ("# größe".encode("cp1252"), "line 1, is neither UTF-8"),
        ("#\n# cut".encode("utf-16")[:-1], "line 2, is neither UTF-8"),
        (b"#" * (TEXT_LIMIT + 1), "over the limit of 1 MB"),
    ],
    ids=range(6),
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, content, words):
    (tmp_path / "ratchet.toml").write_bytes(content)
    with pytest.raises(SetupError, match=words):
        Project(tmp_path).settings()


KEYS = st.sampled_from(
    [(name, None) for name in Settings.model_fields]
    + [
        (name, key)
        for name, f in Settings.model_fields.items()
        for key in getattr(f.annotation, "model_fields", ())
    ]
)
VALUES = st.recursive(
    st.booleans() | st.integers() | st.floats() | st.text(max_size=6),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=4), inner, max_size=2),
    max_leaves=3,
)


@seeded
@given(KEYS, VALUES)
def test_any_value_is_refused_clearly_or_survives_being_stored(key, value):
    name, inner = key
    table = {**SETTINGS, name: {**SETTINGS.get(name, {}), inner: value} if inner else value}
    try:
        accepted = validate(table, "ratchet.toml")
    except SetupError as error:
        assert name in str(error)
    else:
        assert validate(accepted.model_dump(), "stored") == accepted


@seeded
@given(st.integers(0, 99), st.integers(0, 99), st.integers(1, 99))
def test_durations_add_up(hours, minutes, seconds):
    total = 3600 * hours + 60 * minutes + seconds
    assert parse_duration(f"{hours}h{minutes}m {seconds}s") == parse_duration(total) == total


@seeded
@given(st.binary(max_size=40))
def test_any_text_comes_back_as_it_was(data):
    decoded = decode(data)
    assert decoded.encode(decoded.text) == data or not decoded.is_text


@seeded
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff"), max_size=5))
def test_a_short_file_of_utf_8_is_never_misread(text):
    assert decode(text.encode()) == Decoded(text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_a_file_keeps_its_byte_order_and_its_mark(mark, encoding):
    assert decode(f"{mark}a = 大\r\n".encode(encoding)) == Decoded("a = 大\r\n", encoding, mark)
