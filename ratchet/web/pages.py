"""The pages, and the parts of them that the browser fetches again as a run goes on."""

import hashlib
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import flask
from flask import request
from flask.typing import ResponseReturnValue

from ratchet.api import Repo
from ratchet.errors import RatchetError, SetupError
from ratchet.records import Outcome
from ratchet.text import plain
from ratchet.views import pairs, screen, show
from ratchet.views.log import is_explained
from ratchet.views.page import templates
from ratchet.views.report import headline_of
from ratchet.views.status import Status
from ratchet.views.wording import tally
from ratchet.web import charts
from ratchet.web.table import COLUMNS, table

_MOST_CURVES = 8
_TEMPLATES = templates(Path(__file__).with_name("templates"))
_TEMPLATES.globals |= {
    "difference_cells": show.difference_cells,
    "headline_of": headline_of,
    "is_explained": is_explained,
    "measurement_cells": show.measurement_cells,
    "measurement_titles": show.MEASUREMENT_TITLES,
    "pair_cells": pairs.pair_cells,
    "pair_titles": pairs.PAIR_TITLES,
    "screen": screen,
    "tally": tally,
}


def pages(repo: Repo) -> flask.Blueprint:
    """Return the routes. All links are relative, so they carry the token and work through a tunnel."""
    routes = flask.Blueprint("pages", __name__, static_folder="static")

    @routes.get("/")
    def overview() -> str:
        runs = repo.runs()
        status = repo.status(run=_run()) if runs else None
        return _render(
            "overview.html", status.run if status else None, runs=runs, status=status, outcomes=Outcome
        )

    @routes.get("/staircase")
    def staircase() -> str:
        outline, other = repo.outline(run=_run()), request.args.get("beside")
        drawn = charts.staircase(outline, _narrow(), repo.outline(run=other) if other else None)
        return _render("chart.html", outline.status.run, chart=drawn, label="The staircase of keeps")

    @routes.get("/table")
    def experiments() -> str:
        outline = repo.outline(run=_run())
        shown = table(outline, request.args)
        return _render("table.html", outline.status.run, outline=outline, table=shown, columns=COLUMNS)

    @routes.get("/trade-off")
    def trade_off() -> str:
        numbers, name = repo.numbers(run=_run()), request.args.get("number", "")
        outline = repo.outline(run=_run()) if name in numbers else None
        drawn = charts.trade_off(outline, name, numbers[name], _narrow()) if outline else None
        run = outline.status.run if outline else None
        return _render("trade_off.html", run, names=sorted(numbers), name=name, chart=drawn)

    @routes.get("/experiment")
    def experiment() -> ResponseReturnValue:
        one = repo.show(_id(), trace=True, run=_run())
        if not _run():  # the same address must not show another experiment once a new run has begun
            return flask.redirect(flask.url_for(".experiment", run=one.run, id=one.id))
        return _render("experiment.html", one.run, one=one, runs=repo.runs(), status=repo.status(run=one.run))

    @routes.get("/log")
    def log() -> flask.Response:
        if not (file := repo.show(_id(), run=_run()).log_file):
            raise SetupError(f"Experiment {_id()} has no log.")
        return flask.Response(plain(Path(file).read_bytes().decode(errors="replace")), mimetype="text/plain")

    @routes.get("/curves")
    def curves() -> str:
        own, best_id = repo.show(_id(), run=_run()).curves, repo.status(run=_run()).best_experiment
        best = {} if best_id in (None, _id()) else repo.show(best_id or 0, run=_run()).curves
        drawn = {n: charts.curve(n, own[n], best.get(n), _narrow()) for n in list(own)[:_MOST_CURVES]}
        return _render("curves.html", _run(), charts=drawn)

    @routes.get("/compare")
    def compare() -> str:
        runs, first = repo.runs(), repo.status(run=_run())
        other = request.args.get("other") or next(
            (r.run for r in reversed(runs) if r.run != first.run), first.run
        )
        second = repo.status(run=other)
        alike = (first.metric, first.unit) == (second.metric, second.unit)
        return _render("compare.html", first.run, runs=runs, status=first, sides=(first, second), alike=alike)

    @routes.errorhandler(RatchetError)
    def explain(error: RatchetError) -> tuple[str, int]:
        return _render("error.html", None, message=str(error), runs=[], status=None), 404

    return routes


def _render(template: str, run: str | None, /, **values: Any) -> str:
    """Render a page or a part whose links name `run`."""
    shared = {"link": partial(_link, run), "query": request.args, "version": _version}
    return _TEMPLATES.get_template(template).render(shared | values)


def _link(shown: str | None, page: str, /, **query: object) -> str:
    """Return a relative link, which stays with the run that is shown unless it names another."""
    given = {key: value for key, value in ({"run": shown} | query).items() if value is not None}
    return f"./{page}?{urlencode(given)}" if given else f"./{page}"


def _version(*statuses: Status, in_flight: bool = False) -> str:
    """Return a text that changes whenever a chart of these runs is out of date, or with `in_flight` a table."""
    facts = [
        (
            one.counts,
            one.progress,
            one.baseline,
            one.verified,
            in_flight and (one.state, one.doing, one.questions),
        )
        for one in statuses
    ]
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]


def _run() -> str | None:
    return request.args.get("run") or None


def _id() -> int:
    return max(-1, request.args.get("id", -1, type=int))


def _narrow() -> bool:
    return request.args.get("narrow") == "1"
