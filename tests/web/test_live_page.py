"""The live page: who may read it, what it shows, and a live run in a real browser."""

import json
import re
import socket

import pytest

import ratchet
from ratchet.web.server import make_app
from tests.browser import BROWSER, browsing, serving
from tests.lab import MODEL, wait
from tests.records import HOSTILE, Records, night
from tests.records import ratchet as command

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    root = tmp_path_factory.mktemp("page")
    Records(root, "empty").save()
    records = night(root, 120, commits=1)
    records.experiment(
        "discarded",
        9.0,
        hypothesis=HOSTILE,
        reason=HOSTILE,
        text=HOSTILE,
        numbers={HOSTILE: 1.0},
        builds_on=3,
    )
    tool = {"name": "view", "arguments": HOSTILE, "result": HOSTILE}
    records.turn(121, "proposer", tools=[tool], prompt=HOSTILE, answer=HOSTILE)
    records.log(121, HOSTILE)
    records.save()
    return make_app(ratchet.connect(root), "token").test_client()


def ids(client, query):
    return [
        int(id) for id in re.findall(r'class="id"><a [^>]*>(\d+)', client.get(f"/token/table?{query}").text)
    ]


@pytest.mark.parametrize(
    ("path", "host", "code"),
    [
        ("/token/", "localhost:9999", 200),
        ("/token/", "[::1]:1", 200),
        ("/token/", "example.test", 403),
        ("/token/", "127.0.0.1.example.test", 403),
        ("/token/", "example.test@localhost", 403),
        ("/", "localhost", 403),
        ("/tokens/static/live.js", "localhost", 403),
        ("/töken/table", "localhost", 403),
        ("/token/experiment?id=999", "localhost", 404),
        ("/token/experiment?id=-99999999999999999999", "localhost", 404),
        ("/token/?run=none", "localhost", 404),
    ],
)
def test_it_needs_its_token_and_a_loopback_name(client, path, host, code):
    assert client.get(path, headers={"Host": host}).status_code == code


def test_it_only_reads(client):
    assert client.post("/token/").status_code == 405


def test_the_table_sorts_filters_and_pages(client):
    assert ids(client, "") == ids(client, "sort=nonsense&page=²") == list(range(121, 71, -1))
    assert ids(client, "sort=id&page=99") == list(range(100, 122))
    assert ids(client, "outcome=kept&sort=value") == list(range(116, 0, -6))
    assert ids(client, "text=BAD+valueerror&sort=id") == [4, 33, 91, 120]
    assert ids(client, "sort=-value")[0] == 121


@pytest.mark.parametrize("run", ["night", "empty"])
def test_every_part_renders_and_what_others_wrote_stays_text(client, run):
    pages = [
        "",
        "staircase",
        "table",
        "trade-off",
        "compare",
        *["experiment", "curves"] * (run == "night"),
    ]
    for page in pages:
        response = client.get(f"/token/{page}", query_string={"run": run, "id": 121, "number": HOSTILE})
        assert response.status_code == 200, page
        assert not re.search("<script>|<img|\x1b|\u202e", response.text), page


def test_an_experiment_shows_its_evidence_lineage_and_trace(client):
    page = client.get("/token/experiment?run=night&id=121").text
    assert re.search(r"<td>candidate</td><td class=.number.>9</td>", page)
    assert 'builds on <a href="./experiment?run=night&amp;id=3">#3</a> (discarded)' in page
    assert "<code>view =1+1" in page and page.partition("<h2>Trace")[2].count("&lt;script&gt;") == 4


def test_a_port_that_is_taken_is_a_clear_error(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Cannot listen on port" in command(tmp_path, "ui", "--port", taken.getsockname()[1], code=2)


@pytest.mark.long
@pytest.mark.skipif(not BROWSER, reason="needs Chromium")
def test_a_keep_appears_during_a_live_run_and_can_be_opened_filtered_and_compared(lab):
    lab.share()
    curve = 'for n in 1 2 3 4 5 6; do echo "step $n train_loss: $((A * (9 - n)))"; done; echo "size: $((200 - A))"\n'
    lab.commit({"prepare/run.sh": (lab.root / "prepare/run.sh").read_text() + curve})
    held = 'until [ -e "$SHARED/go" ]; do sleep 0.05; done'
    marked = f"""put A 90 >/dev/null; touch 'playground/{MARKUP}'; echo 'echo "{MARKUP}"' >> {MODEL}"""
    lab.script("put A 110", f"{held}; {marked}; echo 'Hypothesis: lower {MARKUP}'")
    with serving(lab.root) as url, browsing() as page:
        page.goto(url)
        page.wait_for_selector("text=There is no run here yet")
        daemon = lab.start("run", "--experiments", 2, "--name", "first")
        page.wait_for_selector("#doing >> text=#2 proposing")
        page.wait_for_selector("#table td.discarded")
        page.evaluate("window.notReloaded = true")
        (lab.shared / "go").touch()
        page.wait_for_selector("#table td.kept")
        page.wait_for_selector("h1 >> text=Better on this data: loss 100 → 90")
        assert daemon.wait(120) == 0 and page.evaluate("window.notReloaded")

        page.fill("[name=text]", "lower")
        page.wait_for_selector("#table >> text=/^1 experiment/")
        assert page.inner_text("td.hypothesis").strip() == f"lower {MARKUP}"
        page.select_option("[name=number]", "size")
        page.wait_for_selector("#trade-off svg")

        page.wait_for_selector("#staircase svg >> text=2: lower")
        places = json.loads(page.get_attribute("#staircase figure", "data-places"))
        (x, y), box = (
            next(place for id, *place in places if id == 2),
            page.locator("#staircase svg").bounding_box(),
        )
        page.click(
            "#staircase figure", position={"x": box["width"] * x / 1000, "y": box["height"] * y / 1000}
        )
        page.wait_for_selector(f"h1 >> text=#2 kept: lower {MARKUP}")
        assert f"playground/{MARKUP}" in page.inner_text("pre") and MARKUP in page.inner_text("#log")
        page.goto(f"{url}experiment?id=1")
        page.wait_for_selector("#curves svg >> text=the best")

        lab.script("put A 50")
        lab.run(1, "--new", "--name", "second")
        page.goto(url)
        page.click("text=Compare runs")
        wait(lambda: page.locator(".sides svg").count() == 2, 180)
        assert [text.partition(",")[0] for text in page.locator("h1").all_inner_texts()] == [
            "Better on this data: loss 100 → 50",
            "Better on this data: loss 100 → 90",
        ]
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert page.locator("img").count() == 0
