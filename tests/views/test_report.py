"""The report: its verdict, its chart, its Markdown, and its page in a real browser."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.image import imread

from ratchet.project import Project
from ratchet.views import chart
from ratchet.views.report import read_report
from tests.records import HOSTILE, Records, night, ratchet

BROWSER = shutil.which("chromium") or shutil.which("google-chrome")
SHOWN = '=1+1 <script>document.title="ran"</script> <img src=x> [bold]x[/nothing] :smile: red'

# The page forbids scripts, so this one looks at it from a frame around it.
PROBE = """<!doctype html><meta charset="utf-8"><body><script>
function look(frame) {
  const page = frame.contentDocument, top = selector => page.querySelector(selector).getBoundingClientRect().top;
  const seen = {title: page.title, order: ["h1", "svg", ".keep"].map(top), folded: page.body.innerText};
  page.querySelectorAll("details").forEach(details => details.open = true);
  seen.unfolded = page.body.innerText;
  seen.chart = page.querySelector("svg").getBoundingClientRect().height;
  seen.labels = [...page.querySelectorAll("svg text")].map(text => text.textContent);
  seen.foreign = page.querySelectorAll("script, img, link, iframe, a").length;
  seen.requests = frame.contentWindow.performance.getEntriesByType("resource").length;
  seen.added = frame.contentWindow.getComputedStyle(page.querySelector(".added")).backgroundColor;
  seen.overflow = [1000, 380].map(width => {
    frame.width = width;
    return page.documentElement.scrollWidth - page.documentElement.clientWidth;
  });
  const heights = [...page.querySelectorAll("svg text")].map(text => text.getBoundingClientRect().height);
  seen.smallest = Math.min(...heights.filter(Boolean));
  seen.narrowest = Math.min(...[...page.querySelectorAll("td:not([class])")].map(cell => cell.offsetWidth));
  document.body.innerHTML = "<output></output>";
  document.querySelector("output").textContent = JSON.stringify(seen);
}
</script><iframe src="report.html" width="1000" height="800" onload="look(this)"></iframe>"""


def one_keep(root, after=2.0, **fields):
    records = Records(root, **fields)
    records.experiment("baseline", 3.0)
    records.experiment("kept", after, gain=1.0)
    return records


def hostile(root):
    records = night(root, 40, commits=2, metric="loss $\\bad$ <b>")
    about = {"hypothesis": HOSTILE, "reason": HOSTILE}
    records.experiment("kept", 2.0, text=f"{HOSTILE}\n{'wide' * 200}\n", gain=1.0, **about)
    records.experiment("discarded", 1.99, gain=0.01, **about)
    records.experiment("discarded", 9.0, gain=-7.0, hypothesis="long" * 200)
    records.experiment("crashed", **about)
    records.verification(41, 3.4, 2.0)
    return records.save()


def plotted(project):
    axes = Figure().subplots()
    chart.plot(axes, read_report(project, None, with_diffs=False))
    return axes, {drawn.get_label(): drawn for drawn in axes.collections}


def browse(folder):
    """Without a network where bubblewrap can take it away, and with no name resolving in any case."""
    (folder / "probe.html").write_text(PROBE)
    offline = ["bwrap", "--unshare-net", "--die-with-parent", "--dev-bind", "/", "/"]
    if not shutil.which("bwrap") or subprocess.run([*offline, "true"], capture_output=True).returncode:
        offline = []
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--allow-file-access-from-files", "--dump-dom"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server", "--disable-background-networking"]
    command = [
        *offline,
        BROWSER,
        *flags,
        f"--user-data-dir={folder / 'profile'}",
        (folder / "probe.html").as_uri(),
    ]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=180, check=True)
    seen = re.search("<output>(.*)</output>", done.stdout, re.DOTALL)
    assert seen, done.stderr
    return json.loads(html.unescape(seen[1]))


@pytest.mark.skipif(not BROWSER, reason="needs Chromium")
def test_the_page_in_a_browser(tmp_path):
    project = hostile(tmp_path / "repository")
    ratchet(project.root, "report", "-o", tmp_path / "alone" / "report.html")
    seen = browse(tmp_path / "alone")
    assert seen["title"] == "night: Verified: loss $\\bad$ <b> 3.4 → 2, 41.2% lower"
    assert seen["order"] == sorted(seen["order"])
    assert seen["chart"] > 300
    assert f"41: {SHOWN[:40]}" in "".join(seen["labels"])
    assert (seen["foreign"], seen["requests"], seen["overflow"]) == (0, 0, [0, 0])
    assert seen["smallest"] >= 9 and seen["narrowest"] >= 110  # on a phone, in pixels
    assert seen["added"] == "rgb(218, 251, 225)"
    for part in (
        "Keeps (8)",
        "Near misses",
        "Dead ends",
        "ValueError: bad shape",
        "Time and cost",
        "+widewide",
    ):
        assert part in seen["folded"]
    assert "-LR = 0.1\n+import math" in seen["unfolded"]
    assert seen["unfolded"].count("(seed ") == 15 > seen["folded"].count("(seed ")
    assert seen["folded"].count("<img src=x> [bold]x[/nothing]") >= 4


def test_the_page_needs_no_other_file_and_leaves_the_checkout_alone(tmp_path):
    project = hostile(tmp_path)
    path = Path(ratchet(tmp_path, "report").strip())
    page = path.read_text(encoding="utf-8")
    assert path == project.runs / "night" / "report.html"
    assert subprocess.check_output(["git", "status", "--porcelain"], cwd=tmp_path) == b""
    assert {link[0] for link in re.findall(r'(?:href="|src="|url\()([^")]+)', page)} == {"#"}
    assert not re.search("<script|<img|<b> |[\x00-\x08\x1b\u202e]", page)


@pytest.mark.parametrize(
    ("checks", "tone", "headline"),
    [
        ({}, "doubtful", "Not verified: val_bpb 2, 33.3% lower than 3 (experiment 1)"),
        ({"validation": 2.4}, "good", "Verified: val_bpb 3 → 2.4, 20.0% lower"),
        ({"validation": 2.997}, "doubtful", "Not clear of the noise: val_bpb 3 → 2.997, 0.1% lower"),
        ({"validation": 3.1}, "bad", "The gain does not hold"),
        ({"validation": 2.0, "holdout": 3.1}, "bad", "The gain does not hold on the holdout"),
    ],
)
def test_the_headline_is_the_verified_gain_or_says_that_there_is_none(tmp_path, checks, tone, headline):
    records = one_keep(tmp_path)
    for split, after in checks.items():
        records.verification(1, 3.0, after, split=split)
    verdict = read_report(records.save(), None).verdict
    assert (verdict.tone, verdict.headline) == (tone, headline)


def test_weaknesses_and_keeps_that_do_not_hold_reach_the_page_and_the_description(tmp_path):
    records = one_keep(tmp_path, state="running", weaknesses={"seed": "The seed is ignored."})
    records.verification(1, 3.0, 3.2, each=True)
    records.save()
    for name in ("r.html", "r.md"):
        ratchet(tmp_path, "report", "-o", name)
        text = (tmp_path / name).read_text(encoding="utf-8")
        for warning in ("The seed is ignored.", "The run is dead", "does not hold when measured afresh"):
            assert warning in text


def test_the_chart_has_every_attempt_and_a_wild_one_does_not_flatten_it(tmp_path):
    records = one_keep(tmp_path)
    records.experiment("discarded", 2.5, gain=-0.5)
    records.experiment("discarded", 1e9, gain=-1e9)
    records.experiment("crashed")
    records.experiment("promising", 1.999, gain=0.001)
    axes, drawn = plotted(records.save())
    places = {"kept": 1, "not kept": 2, "off the chart": 3, "no number": 4, "promising": 5}
    assert {label: drawn[label].get_offsets()[:, 0].tolist() for label in places} == {
        label: [place] for label, place in places.items()
    }
    assert list(axes.lines[0].get_ydata()) == [3.0, 2.0, 2.0]
    band = drawn["noise, ±1 sd"].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == pytest.approx((1.996, 3.004))
    assert 1.8 < axes.get_ylim()[0] < axes.get_ylim()[1] < 3.2


def test_a_hundredfold_gain_gets_a_log_scale_and_an_exact_metric_no_band(tmp_path):
    axes, drawn = plotted(one_keep(tmp_path, after=0.03, noise=0.0).save())
    assert (axes.get_yscale(), "noise, ±1 sd" in drawn) == ("log", False)


def test_png_is_the_chart(tmp_path):
    ratchet(hostile(tmp_path).root, "report", "-o", "charts/the night.PNG")
    image = imread(tmp_path / "charts" / "the night.PNG")[..., :3]
    assert image.shape == (800, 1600, 3)
    assert (abs(image - to_rgb(chart.GREEN)).max(axis=2) < 0.01).sum() > 2000


def test_markdown_keeps_a_hypothesis_as_plain_text_in_its_cell(tmp_path):
    records = one_keep(tmp_path)
    tricky = "a|b \\| *c* _d_ snake_case `e` ![f](g) &amp; ~~h~~ @someone fixes #12 http://localhost/x"
    records.experiment("kept", 1.0, gain=1.0, hypothesis=HOSTILE)
    records.experiment("kept", 0.5, gain=0.5, hypothesis=tricky)
    ratchet(records.save().root, "report", "-o", "pr.md")
    text = (tmp_path / "pr.md").read_text(encoding="utf-8")
    rendered = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text)
    cells = [html.unescape(cell).replace("\u2060", "") for cell in re.findall("<td>([^<]*)</td>", rendered)]
    assert tricky in cells
    assert any(cell.startswith(SHOWN) for cell in cells)
    assert not re.search("@someone|#12|://", text)


@pytest.mark.parametrize("outcomes", [(), ("crashed",), ("baseline",)])
def test_a_run_with_nothing_to_show_has_a_report(tmp_path, outcomes):
    records = Records(tmp_path, noise=None)
    for outcome in outcomes:
        records.experiment(outcome, *[0.0] * (outcome == "baseline"))
    path = ratchet(records.save().root, "report").strip()
    assert "<h1>Nothing was kept</h1>" in Path(path).read_text(encoding="utf-8")


@pytest.mark.long
def test_a_long_run_gives_a_page_and_a_description_of_usable_size(tmp_path):
    night(tmp_path, 5000).save()
    for name in ("r.html", "r.md"):
        ratchet(tmp_path, "report", "-o", name)
    page, description = ((tmp_path / name).read_text(encoding="utf-8") for name in ("r.html", "r.md"))
    assert page.count('id="keep-') == 834
    assert len(page) < 3_000_000
    assert len(description) < 65_536
    assert "And 784 smaller keeps" in description


def test_a_bad_output_is_refused(tmp_path):
    one_keep(tmp_path).save()
    assert ".html, .png or .md" in ratchet(tmp_path, "report", "-o", "train.py", code=2)
    assert "Cannot write" in ratchet(tmp_path, "report", "-o", "train.py/r.md", code=2)
    assert (tmp_path / "train.py").read_text() == "LR = 0.1\n"


def test_an_imported_log_is_not_called_verified(tmp_path):
    (tmp_path / "old.tsv").write_text("val_bpb\tstatus\tdescription\n2\tkeep\tstart\n1\tkeep\twider\n")
    ratchet(tmp_path, "import", "old.tsv", "--goal", "minimize")
    page = Path(ratchet(tmp_path, "report").strip()).read_text(encoding="utf-8")
    assert "<h1>val_bpb 1, 50.0% lower than 2 (experiment 1)</h1><p>Imported numbers" in page


@pytest.mark.skipif("RATCHET_TEST_DATA" not in os.environ, reason="needs the published logs")
def test_karpathys_night(tmp_path):
    (log,) = Path(os.environ["RATCHET_TEST_DATA"], "results").glob("karpathy*")
    ratchet(tmp_path, "import", log)
    axes, drawn = plotted(Project(tmp_path))
    assert len(drawn["kept"].get_offsets()) == 22
    assert sum(len(points.get_offsets()) for points in axes.collections) == 126
    assert axes.lines[0].get_ydata()[-1] == 0.969686


def test_a_description_says_how_to_repeat_the_measurement(tmp_path):
    records = one_keep(tmp_path)
    steps = {"run": "python bench.py '```'", "checks": ["pytest -q"]}
    steps["env"] = {"PYTHONPATH": "src", "OMP_NUM_THREADS": "1", "SERVICE": "hunter2"}
    records.run = records.run.changed(unit="ms", settings=records.run.settings | {"evaluate": steps})
    ratchet(records.save().root, "report", "-o", "pr.md")
    text = (tmp_path / "pr.md").read_text(encoding="utf-8")
    variables, _, commands = text.split("````")[1].removeprefix("sh").partition("# checks")
    assert commands == "\npytest -q\n# run\npython bench.py '```'\n"
    shown = (
        'test -d "$RATCHET_OUT" && rmdir "$RATCHET_OUT" && echo $RATCHET_SEED $PYTHONPATH $OMP_NUM_THREADS'
    )
    assert subprocess.check_output(["sh", "-c", variables + shown], text=True) == "1 src 1\n"
    assert "SERVICE" in text and "hunter2" not in text
    assert re.findall(r"\b[0-9a-f]{12}\b", text) == [records.run.base[:12]]
    assert "| gain (ms) | measurements |\n" in text and "core" in text


def test_the_page_has_the_facts_of_the_description(tmp_path):
    records = Records(tmp_path)
    for outcome, value, memory in (("baseline", 3.0, 100.0), ("kept", 2.0, 142.0)):
        id = records.experiment(outcome, value=value, gain=3 - value).id
        records.measurement(id, value, "candidate" if id else "baseline", numbers={"memory": memory})
    records.experiment("discarded", 2.001, gain=-0.001, gain_error=0.004, hypothesis="perhaps wider")
    records.run = records.run.changed(settings={"evaluate": {"run": "python bench.py"}})
    records.save()
    for name in ("r.html", "r.md"):
        ratchet(tmp_path, "report", "-o", name)
        text = (tmp_path / name).read_text(encoding="utf-8").partition("All attempts")[0]
        for fact in ("Could not be told from noise", "perhaps wider", "42.0% higher", "python bench.py"):
            assert fact in text
