import json
import random
import re
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ratchet.reading import metrics
from ratchet.reading.metrics import MetricReader, Reading, Unreadable
from ratchet.reading.printed import literals


def fed(output, names=("loss",), pattern=None, size=65536):
    data = output.encode() if isinstance(output, str) else output
    reader = MetricReader(names, pattern)
    for start in range(0, len(data), size):
        reader.feed(data[start : start + size])
    return reader


@pytest.mark.parametrize(
    ("printed", "value", "unit"),
    [
        ("0.5", 0.5, ""),
        ("-.5", -0.5, ""),
        ("−2", -2, ""),
        ("+3.", 3, ""),
        ("0.25.", 0.25, ""),
        ("1e-3", 0.001, ""),
        ("1.5E+02", 150, ""),
        ("1,234.5", 1234.5, ""),
        ("1,234,567", 1234567, ""),
        ("1\u202f234", 1234, ""),
        ("1_000", 1000, ""),
        ("$0.12", 0.12, ""),
        ("93%", 93, "%"),
        ("93 %", 93, "%"),
        ("2.1x", 2.1, "x"),
        ("12 ms", 12, "ms"),
        ("12µs", 12, "µs"),
        ("1.2k", 1.2, "k"),
        ("80 tokens/s", 80, "tokens/s"),
        ("45/50", 45, "/50"),
        ("4.2 ± 0.1", 4.2, ""),
        ("4.2+/-0.1 ms", 4.2, "ms"),
        ("0.3 improved", 0.3, ""),
        ("0.3 s: 4", 0.3, ""),
        ("0.3,lr=2", 0.3, ""),
        (repr(np.float64(0.5)), 0.5, ""),
        (repr(np.int32(7)), 7, ""),
        (repr(np.array([0.5], np.float32)), 0.5, ""),
        ("tensor(0.5000, device='cuda:0', grad_fn=<MeanBackward0>)", 0.5, ""),
        ("tensor([[1.2000e-05]])", 1.2e-5, ""),
        ("Array(0.5, dtype=float32)", 0.5, ""),
        ("<tf.Tensor: shape=(), dtype=float32, numpy=0.5>", 0.5, ""),
        ("Decimal('0.5')", 0.5, ""),
    ],
)
def test_reads_a_number_however_it_is_printed(printed, value, unit):
    assert fed(f"loss: 9\nloss: {printed}\n").read("loss") == Reading(value, unit)


@pytest.mark.parametrize(
    "output",
    [
        "loss=0.5",
        "METRIC loss=0.5",
        "final loss   :\t0.5",
        "evaluating...loss: 0.5",
        "\x1b[1;32mloss\x1b[0m: \x1b[36m0.5\x1b[0m",
        " 10%|#  | loss=0.9\r100%|###| [00:01<00:00, 9it/s, loss=0.5]\r",
        "loss: 0.9\b\b\b\b\b\b\b\b\bloss: 0.5",
        "loss: 0.5\r\nbest_loss: 1 train/loss: 2 train.loss=3 val-loss: 4 loss_ema: 5 --loss=6 loss@5: 7",
        "loss: 0.5\nloss:\n3 epochs\nloss: see above\nloss == 2\nloss=Huber(0.1)\nloss: information",
        "{'epoch': 1, 'loss': np.float64(0.5), 'train loss': 3}",
        '{"loss":"0.5"}',
        '{"loss":\n    0.5}',
        json.dumps({"eval": {"loss": 0.5, "best_loss": 1}}, indent=2),
        json.dumps({"loss": 0.5, "history": [{"loss": 3}], "train": {"loss": 2}, "note": "fine"}),
        '{"loss": 2}\n{"loss": 1}\nloss: 0.5',
        " 0.5\r\n",
    ],
)
@pytest.mark.parametrize("size", [1, 65536])
def test_finds_the_last_number_of_that_very_name(output, size):
    assert fed(output, size=size).read("loss") == Reading(0.5, "")


@pytest.mark.parametrize("name", ["val/loss", "val loss", "total_µs", "pass@1", "time (s)", "损失", "a.b"])
def test_names_are_any_text(name):
    for output in (f"{name}: 2\nx{name}: 3", json.dumps({name: 2}), str({name: 2})):
        assert fed(output + "\n" + "." * 200_000, [name]).read(name).value == 2


def test_a_dotted_name_is_a_path_into_json():
    output = json.dumps({"eval": {"loss": 1}, "train": {"loss": 2}}, indent=1)
    assert fed(output, ["eval.loss"]).read("eval.loss").value == 1


@pytest.mark.parametrize(
    ("printed", "cause"),
    [
        *[(text, "not a finite") for text in ("nan", "NaN", "-inf", "Infinity", "1e999", "None", "null")],
        *[(text, "not a finite") for text in ("N/A", "tensor(nan)", "1.2.3", "failed")],
        *[(text, "ambiguous") for text in ("1,234", "0,5", "1.234,5")],
        *[(text, "several parts") for text in ("1:23", "1m30s", "2 min 5 s", "0x1F", "1 234", "2 x 10^3")],
        *[(text, "a list") for text in ("[0.5, 0.4]", "tensor([1., 2.])", "[1 2]")],
    ],
)
def test_an_unusable_last_value_is_refused_and_not_replaced(printed, cause):
    with pytest.raises(Unreadable, match=cause):
        fed(f"loss: 0.1\nloss: {printed}\n").read("loss")


def test_a_missing_number_names_the_near_ones():
    with pytest.raises(Unreadable, match=r"no `val_bpb: <number>`; it has best_val_bpb$"):
        fed("best_val_bpb: 1\nsteps: 4", ["val_bpb"]).read("val_bpb")
    with pytest.raises(Unreadable, match=r"metric\.pattern"):
        fed("").read("loss")


def test_a_bare_number_is_the_metric_only():
    reader = fed("3", ["loss", "cost_usd", "loss"])
    assert reader.read("loss").value == 3
    with pytest.raises(Unreadable):
        reader.read("cost_usd")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("text", ["0.5\r\n", '{"loss": 0.5}', "é\r\n" * 2000 + "loss: 0.5"], ids=len)
def test_files_as_people_save_them(text, encoding):
    assert fed(text.encode(encoding), size=7).read("loss").value == 0.5


@pytest.mark.parametrize("junk", [b"\xff\xfe", b"\xff\xfe\0\0", b"\0" * 9000, b"\x1b[2K" * 9000], ids=len)
def test_bytes_that_are_not_text(junk):
    assert fed(b"start\n" + junk + b"loss: 0.5" + junk).read("loss").value == 0.5


@pytest.mark.parametrize(
    ("pattern", "output", "reading"),
    [
        (r"TOTAL.* (\d+)%", "TOTAL 9 10%\nTOTAL 120 \x1b[1m93%\n", Reading(93, "%")),
        (r"^(\d+) passed$", "3 passed\r\n12 passed\r\nnot 5 passed", Reading(12, "")),
        (r"took ([\d.]+)", "took 1.5e-3 ms", Reading(0.0015, "ms")),
        (r"(?i)RESULT\n(.+)", "result\n 1,234.5 ms", Reading(1234.5, "ms")),
        (r"row,(\d+)", "row,1,234", Reading(1, "")),
    ],
)
def test_a_pattern_applies_to_the_metric_alone(pattern, output, reading):
    reader = fed(f"{output}\nloss: 7\nmb: 2\n", ["loss", "mb"], pattern)
    assert (reader.read("loss"), reader.read("mb").value) == (reading, 2)


@pytest.mark.parametrize(("output", "cause"), [("3", "matches"), ("got 1\ngot lost", "not a number")])
def test_a_pattern_that_finds_no_number(output, cause):
    with pytest.raises(Unreadable, match=cause):
        fed(output, pattern=r"got (\w+)").read("loss")


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        (r"TOTAL.* (\d+)%", ["TOTAL", "%"]),
        (r"tests? [a-z(]+ \(s\)(?:ab|c)x{0,2}(\d)", ["test", "(s)"]),
        (r"a (\d)|b", []),
        (r"(?i)total (\d)", []),
    ],
)
def test_literals_are_in_every_match(pattern, expected):
    assert re.compile(pattern).groups == 1
    assert literals(pattern) == expected


def test_others_are_the_latest_finite_numbers():
    reader = fed("12:30:45 a.py:7 lr=1 gone: 1\nloss: 2 lr=3e-4 gone: nan\n{'peak mb': 5}")
    assert reader.others() == {"lr": 0.0003, "peak mb": 5}
    assert list(fed(" ".join(f"n{i}={i}" for i in range(99))).others().values()) == list(range(49, 99))


@pytest.mark.parametrize(
    "chunk", [b"." * 65536, b"mb: 1.5\n" * 8192, random.Random(0).randbytes(65536)], ids=len
)
def test_long_output_is_not_held(chunk):
    reader = MetricReader(["loss", "mb"])
    tracemalloc.start()
    reader.feed(b"loss: 0.5 mb: 1.5\n")
    for _ in range(400):
        reader.feed(chunk)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6 * 2**20
    assert (reader.read("loss").value, reader.read("mb").value) == (0.5, 1.5)


def test_no_cut_makes_or_shortens_a_number():
    line = b" loss: 123.456 best_loss: 7 "
    first_window = metrics._WINDOW - len(metrics._PADDING)
    for shift in range(len(line)):
        after_window = fed(line + b"." * (first_window - shift))
        assert after_window.read("loss").value == 123.456
        reader = MetricReader(["loss"])
        reader.feed(b"." * metrics._BLOCK + line[:shift])
        reader.feed(line[shift:] + b"." * metrics._BLOCK)
        assert reader.read("loss").value == 123.456


@settings(derandomize=True, database=None, deadline=None, max_examples=80)
@given(
    values=st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=4),
    form=st.sampled_from(["loss: {!r}", "METRIC loss={!r}", '{{"loss": {!r}}}', "\x1b[1mloss\x1b[m={:.17e}"]),
    filler=st.sampled_from([b"\xff", b".", b"\r", b"best_loss: 1 ", "é ".encode()]),
    gap=st.integers(0, 40_000),
    size=st.integers(50, 70_000),
)
def test_the_last_value_is_read_exactly_wherever_it_stands(values, form, filler, gap, size):
    noise = filler * (gap // len(filler))
    output = b"".join(noise + b" " + form.format(value).encode() + b" " for value in values) + noise
    assert fed(output, size=size).read("loss") == Reading(values[-1], "")
