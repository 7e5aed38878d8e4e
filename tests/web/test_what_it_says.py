"""The page says of stored runs what `status`, `log` and `show` say, on a desktop and on a phone."""

import html
import json
import re
from dataclasses import asdict, replace

import pytest

import ratchet
from ratchet.records import ExampleReport, SlotState
from ratchet.store import Store
from ratchet.store.rows import QuestionRow
from ratchet.web import charts
from ratchet.web.server import make_app
from tests.browser import BROWSER, browsing, serving
from tests.lab import MODEL, wait
from tests.records import Records, night, started
from tests.records import ratchet as command

DIFFERS = "behaves differently on parse('<1>'): the base raises ValueError(), and this returns 1"


def read(root, path):
    return make_app(ratchet.connect(root), "t").test_client().get(f"/t/{path}", follow_redirects=True).text


def rows(page):
    """The text of each cell of each row."""
    return [
        [
            " ".join(html.unescape(re.sub("<.*?>", "", cell)).split())
            for cell in re.split("</t[dh]>", row)[:-1]
        ]
        for row in re.findall("(?s)<tr>(.*?)</tr>", page)
    ]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """A run with every kind of experiment, whose daemon was killed."""
    records = Records(root := tmp_path_factory.mktemp("kinds"), state="running")
    records.experiment("baseline", 100.0, numbers={"memory": 10.0})
    records.experiment("kept", value=75.0, gain=20.0, numbers={"memory": 12.0})
    records.measurement(0, 95.0, "incumbent", seed=7)
    records.measurement(1, 75.0, "candidate", seed=7)
    records.measurement(1, 75.2, "incumbent", seed=8)
    records.experiment("discarded", 74.0, gain=1.0, reason="kept as a part of experiment 3; better by 1")
    records.experiment("kept", 72.0, gain=3.0, proven_with=[2], numbers={"memory": 14.0})
    records.experiment("kept", 73.0, gain=-1.0, undoes=1)
    records.experiment("promising", 72.5, gain=0.5)
    records.experiment("discarded", 5073.0, gain=-5000.0, numbers={"memory": 9000.0})
    records.experiment("crashed", reason="`run` exited with 1: <b>")
    records.log(7, "the first line\n" + "cleanup\n" * 60)
    records.experiment("rejected", reason=DIFFERS)
    records.experiment("running", reason="measuring")
    records.folder.examples(5).parent.mkdir(parents=True)
    examples = ExampleReport(9, 1, 3, 1, [("q7", 0.0, "wrong")], ["q1", "q2"], ["q7"])
    records.folder.examples(5).write_text(json.dumps(asdict(examples)))
    records.save()
    return root


def test_a_keep_is_shown_against_its_parent_pair_by_pair(root):
    page, shown = rows(read(root, "experiment?id=1")), " ".join(command(root, "show", 1).split())
    for row in (
        ["in-turn", "95", "75", "21.1% lower", "7"],
        ["later, as the parent of another", "75.2", "8", "2s", "0"],
    ):
        assert row in page and " ".join(row) in shown


def test_neither_an_undone_keep_nor_its_undo_is_tallied_as_kept(root):
    for text in (command(root, "status"), read(root, "")):
        assert re.search(r"\b1 kept, .*, 1 undone, 1 undo\b", " ".join(text.split()))
    assert " 1/8 " in command(root, "runs")
    assert ratchet.connect(root).status().counts["kept"] == 3


def test_the_table_says_what_is_on_the_branch_as_the_log_does(root):
    table = rows(read(root, "table?sort=id"))[1:]
    outcomes = [
        "baseline",
        "undone",
        "in a keep",
        "kept",
        "undo",
        "promising",
        "discarded",
        "crashed",
        "rejected",
        "cut off",
    ]
    assert [row[1] for row in table] == outcomes == [one.shown_outcome for one in ratchet.connect(root).log()]
    assert "(undone by 4)" in table[1][4] and "part of experiment 3" in table[2][4]
    assert "not on the branch: #5" in read(root, "")
    assert "not on the branch" in read(root, "experiment?id=5")


@pytest.mark.parametrize(("word", "ids"), [("crashed", ["7"]), ("undone", ["1"]), ("cut+off", ["9"])])
def test_the_filter_finds_the_words_that_the_table_shows(root, word, ids):
    assert [row[0] for row in rows(read(root, f"table?text={word}"))[1:]] == ids


def test_links_name_their_run(root):
    for path in ("", "table", "staircase", "experiment?id=1"):
        assert not re.search(r"\./(?:experiment|table|log)\?(?!run=night)", read(root, path))
    assert "./experiment?run=night&amp;id=2" in read(root, "table")
    moved = make_app(ratchet.connect(root), "t").test_client().get("/t/experiment?id=2")
    assert moved.location == "/t/experiment?run=night&id=2"


def test_a_crash_has_its_reason_as_code_and_a_link_to_the_whole_log(root):
    page = read(root, "experiment?id=7")
    assert "<code>run</code> exited with 1: &lt;b&gt;" in page and "the first line" not in page
    assert 'href="./log?run=night&amp;id=7"' in page
    assert read(root, "log?run=night&id=7").startswith("the first line\n")
    assert "has no log" in read(root, "log?id=1")


def test_a_differing_input_and_the_examples_that_changed_are_shown(root):
    found = [["On", "parse('<1>')"], ["the base", "raises ValueError()"], ["this", "returns 1"]]
    assert rows(read(root, "experiment?id=8")) == found
    assert "<p>Mended 3: q1, q2, …</p>\n<p>Broke 1: q7</p>" in read(root, "experiment?id=5").replace(
        "</p><p>", "</p>\n<p>"
    )


def test_one_outlier_lies_at_the_edge_and_leaves_the_room_to_the_keeps(root):
    repo = ratchet.connect(root)
    drawn = charts.trade_off(repo.outline(), "memory", repo.numbers()["memory"], narrow=False)
    places = {id: (x, y) for id, x, y in drawn.places}
    assert places[3][0] - places[0][0] > 500 and places[3][1] - places[0][1] > 500
    assert places[3][0] < places[6][0] <= 1000 and 0 <= places[6][1] < places[0][1]
    assert "off the chart" in drawn.svg


def test_compared_runs_are_named_and_share_a_scale(tmp_path):
    for name, value in (("small", 2.9), ("large", 1.0)):
        records = started(tmp_path, name=name)
        records.experiment("kept", value, gain=3 - value)
        records.save()
    page = read(tmp_path, "compare")
    assert re.findall("<h2>(.*?)</h2>", page) == ["large", "small"]
    parts = [read(tmp_path, html.unescape(url)) for url in re.findall(r'data-part="\./(.*?)"', page)]
    large, small = (json.loads(re.search('data-places="(.*?)"', part)[1]) for part in parts)
    assert abs(large[0][2] - small[0][2]) < 5 and small[1][2] - small[0][2] < 50 < large[1][2] - large[0][2]


def test_a_run_that_has_just_begun_says_so_and_lists_its_slots(tmp_path, monkeypatch):
    Records(tmp_path).save()
    repo = ratchet.connect(tmp_path)
    slots = (SlotState(1, "ssh a", "waiting", "in the queue"), SlotState(2, "ssh b", "failed", "no route"))
    status = replace(repo.status(), state="running", slots=slots)
    monkeypatch.setattr(type(repo), "status", lambda *_, **__: status)
    page = read(tmp_path, "")
    assert "<h1>The run has begun</h1>" in page and "<title>night · ratchet" in page
    assert "slot 1 (<code>ssh a</code>) is waiting: in the queue" in page and "has failed: no route" in page


def test_a_real_crash_is_explained_by_its_error_and_not_by_the_clean_up(lab):
    crash = 'echo "CUDA out of memory"; for n in $(seq 60); do echo "cleanup line $n"; done; exit 1'
    lab.script(f"echo '{crash}' >> {MODEL}")
    lab.run(1)
    assert "<code>run</code> exited with 1: CUDA out of memory" in read(lab.root, "table")
    assert "out of memory\ncleanup line 1\n" in read(lab.root, "log?id=1")


def change(project, id, **fields):
    with Store(project.database) as store:
        store.save(store.experiment("night", id).changed(**fields))


@pytest.mark.long
@pytest.mark.skipif(not BROWSER, reason="needs Chromium")
def test_in_a_browser_every_view_is_live_and_keeps_what_a_person_is_doing(tmp_path):
    started(tmp_path, name="older").save()
    started(tmp_path, name="old").save()
    records = night(tmp_path, 120)
    records.experiment("waiting", reason="waits for approval", numbers={"memory": 1.0})
    records.experiment("waiting", reason="waits for a slot")
    records.add(QuestionRow, experiment=121, approval=True, text="Widen it?")
    project = records.save()
    with serving(tmp_path) as url, browsing(viewport={"width": 1200, "height": 800}) as page:
        page.goto(f"{url}experiment?id=121")
        page.wait_for_selector("text=It waits for your approval")
        assert page.title() == "Needs you · #121 of night · ratchet"
        change(project, 121, outcome="rejected")
        page.wait_for_selector("h1 >> text=#121 rejected")

        page.goto(url)
        page.wait_for_selector("#trade-off select")
        page.evaluate("document.querySelector('#trade-off select').same = true")
        page.locator("td.hypothesis a").first.select_text()
        change(project, 122, outcome="crashed", hypothesis="another")
        page.wait_for_selector("header >> text=5 crashed")
        page.wait_for_selector("#staircase figure[data-places*='[122,']")
        assert page.evaluate("getSelection().toString()") == "idea 122"
        page.evaluate("getSelection().removeAllRanges()")
        page.wait_for_selector("#table >> text=another")
        assert page.evaluate("document.querySelector('#trade-off select').same")

        page.click("text=Next")
        page.wait_for_selector("text=page 2 of 3")
        (link := page.locator("td.id a").last).scroll_into_view_if_needed()
        left = page.evaluate("scrollY")
        link.click()
        page.wait_for_selector("h1 >> text=#23")
        page.go_back()
        page.wait_for_selector("text=page 2 of 3")
        wait(lambda: abs(page.evaluate("scrollY") - left) <= 2, 120)
        assert left > 1000
        page.go_back()
        page.wait_for_selector("text=page 1 of 3")

        page.click("text=Compare runs")
        with page.expect_navigation():
            page.select_option("[name=other]", "older")
        page.go_back()
        assert page.locator("h2").all_inner_texts() == ["night", "old"]
        assert page.input_value("[name=other]") == "old"

        page.set_viewport_size({"width": 360, "height": 700})
        page.goto(url)
        page.click("button[value='-gain']")
        page.wait_for_selector("th.change[aria-sort]")
        largest = max(ratchet.connect(tmp_path).log(), key=lambda one: one.gain or 0)
        assert page.locator("td.id").first.inner_text() == str(largest.id)
        gain = page.locator("td.change").first.bounding_box()
        assert gain["x"] + gain["width"] < 360 == page.evaluate("document.documentElement.scrollWidth")
        places = {id: at for id, *at in json.loads(page.get_attribute("#staircase figure", "data-places"))}
        box, (x, y) = page.locator("#staircase svg").bounding_box(), places[63]
        page.click("#staircase svg", position={"x": box["width"] * x / 1000, "y": box["height"] * y / 1000})
        page.wait_for_selector("h1 >> text=/^#[0-9]+ kept/")
