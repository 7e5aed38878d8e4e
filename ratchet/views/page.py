"""Renders the HTML templates, which the report and the live page share. Every value is escaped."""

import re
from pathlib import Path

import jinja2
from markupsafe import Markup, escape

from ratchet.text import counted, duration, member_change, member_changes, number, one_line, plain
from ratchet.views import chart, diffs
from ratchet.views.report import LISTED, Report, by_gain, caveats
from ratchet.views.stats import ROUTE_TITLES, route_cells
from ratchet.views.wording import clock, dollars, gain, movement

KEEPS_IN_VIEW = 25
KEEPS_OPEN = 3
FOLDER = Path(__file__).with_name("templates")


def templates(*more_folders: Path) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([*more_folders, FOLDER]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: plain(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for function in (
        clock,
        coded,
        counted,
        dollars,
        duration,
        gain,
        member_change,
        member_changes,
        movement,
        number,
        one_line,
    ):
        environment.globals[function.__name__] = function
    environment.globals["kind_of_line"] = diffs.kind
    return environment


def coded(text: str) -> Markup:
    """Escape a text, and set what it has between backticks as code."""
    return Markup(re.sub(r"(?<!`)`([^`\n]+)`(?!`)", r"<code>\1</code>", str(escape(plain(text)))))


def inline(svg: bytes) -> Markup:
    """Return a chart as markup for a page. Matplotlib has escaped the text in it."""
    text = svg.decode()
    return Markup(text[text.index("<svg") :])


def write_page(report: Report) -> str:
    """Write the report as one HTML file. It has no script and asks for nothing else, so it works offline."""
    page = templates().get_template("report.html")
    return page.render(
        report=report,
        status=report.status,
        caveats=caveats(report.status),
        chart=inline(chart.draw(report, "svg")),
        narrow_chart=inline(chart.draw(report, "svg", narrow=True)),
        rank={keep.id: at for at, keep in enumerate(by_gain(report.keeps))},
        routes=[route_cells(route) for route in report.routes],
        route_titles=ROUTE_TITLES,
        in_view=KEEPS_IN_VIEW,
        opened=KEEPS_OPEN,
        listed=LISTED,
    )
