"""Writes the report to a file, in the form that its name asks for."""

from pathlib import Path

from ratchet.errors import SetupError
from ratchet.project import Project
from ratchet.views.markdown import write_markdown
from ratchet.views.report import Report, read_report

_FORMS = {".html": "page", ".htm": "page", ".png": "chart", ".md": "markdown"}


def publish(project: Project, name: str | None, path: Path | None) -> Path:
    form = _FORMS.get(path.suffix.lower()) if path else "page"
    if form is None:
        raise SetupError(f"Cannot tell what to write to {path}. End its name with .html, .png or .md.")
    report = read_report(project, name, with_diffs=form == "page")
    path = path or project.folder(report.status.run).path / "report.html"
    data = _render(report, form)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    except OSError as error:
        raise SetupError(f"Cannot write {path}: {error.strerror}. Choose another place with -o.") from error
    return path


def _render(report: Report, form: str) -> bytes:
    if form == "markdown":
        return write_markdown(report).encode()
    from ratchet.views import chart, page  # matplotlib is slow to import

    return chart.draw(report, "png") if form == "chart" else page.write_page(report).encode()
