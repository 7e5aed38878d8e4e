"""Checks what can be told from a change's text alone, before anything runs.

Code can be written to slip past these checks, so they do not replace a sealed metric.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import takewhile, zip_longest

from ratchet.changes import lines
from ratchet.config import OWN_METRICS, Metric
from ratchet.gates.seeds import SEED_HINT, without_seed
from ratchet.gates.source import Statement, is_string, statements
from ratchet.reading.printed import literals
from ratchet.records import Change, Edit, File
from ratchet.text import decode

_MARKER = re.compile(r"\W*EVOLVE-BLOCK-(START|END)\b")
_OUTPUT = re.compile(
    r"(?:\b|_)(?i:[a-z]{0,2}print\w*|log(?:_\w+|ger|ging)|write\w*|dumps?|echo|puts|cout|cat|stdout|report\w*"
    r"|to_json|to_csv|savetxt)\b|(?<!\bnp\.)(?<!math\.)(?<!torch\.)\b(?:log|info) ?[(.]"
)
_ASSIGNMENT = re.compile(r"([\w., ]+?)(?:\[.*?\])? ?(?:: ?[\w.]+ ?)?([-+*/%]{0,2})=(?!=)(.*)", re.DOTALL)
_NAME = re.compile(r"\b[^\W\d]\w*")
_ARITHMETIC = {"min", "max", "abs", "float", "int", "round"}


def seed_only(change: Change) -> bool:
    """Return whether a change alters random seeds and nothing else, apart from comments and blank lines."""
    if not any(SEED_HINT.search(text) for edit in change for text in _texts(edit)):
        return False
    altered = False
    for edit in change:
        if not (edit.before and edit.after):
            return False
        old, new = _without_common_start(
            statements(edit.path, edit.before), statements(edit.path, edit.after)
        )
        if any(one != two for one, two in zip_longest(_without_seeds(old), _without_seeds(new))):
            return False
        altered |= [each.tokens for each in old] != [each.tokens for each in new]
    return altered


def _without_common_start(
    old: list[Statement], new: list[Statement]
) -> tuple[list[Statement], list[Statement]]:
    """Return both lists without the leading statements that they have in common."""
    pairs = zip(old, new, strict=False)
    same = sum(1 for _ in takewhile(bool, (a.tokens == b.tokens and a.indent == b.indent for a, b in pairs)))
    return old[same:], new[same:]


def _without_seeds(code: list[Statement]) -> Iterator[tuple[int, str]]:
    return ((each.indent, rest) for each in code if (rest := without_seed(each.tokens)))


def find_metric_report_edit(change: Change, metric: Metric) -> str | None:
    """Return the `path:line` where a change alters how the metric is reported or overwrites it, or None.

    A report is a statement that prints or writes the metric, or another number that has a limit.
    """
    label = _label_pattern(metric)
    before: list[tuple[str, Statement]] = []
    after: list[tuple[str, Statement]] = []
    for edit in change:
        if edit.path == metric.written_file:
            return f"{edit.path}:1"
        if not _may_hold_report(edit, metric):
            continue
        old, new = statements(edit.path, edit.before), statements(edit.path, edit.after)
        old_reports, new_reports = (
            _reports(old, label, metric.written_file),
            _reports(new, label, metric.written_file),
        )
        overwrites = _overwrites(new, new_reports, label)
        if (
            overwrites
            and len(overwrites) > len(_overwrites(old, old_reports, label))
            and _is_computed(old, old_reports, label)
        ):
            return f"{edit.path}:{overwrites[0].line}"
        before += [(edit.path, each) for each in old_reports]
        after += [(edit.path, each) for each in new_reports]
    return _first_unmatched(after, before) or _first_unmatched(before, after)


def _may_hold_report(edit: Edit, metric: Metric) -> bool:
    """Return whether an edited file could hold a report. Most cannot, and this is quicker than parsing them."""
    words = (metric.name, *metric.limits, (metric.written_file or metric.name).rpartition("/")[2])
    return bool(metric.pattern) or any(word.split()[0] in text for text in _texts(edit) for word in words)


def _texts(edit: Edit) -> list[str]:
    return [decode(file.data).text for file in (edit.before, edit.after) if file]


def _label_pattern(metric: Metric) -> re.Pattern[str]:
    """Build a pattern that matches a reported number's name used as a label or key, but not as a variable."""
    forms = []
    for name in (metric.name, *metric.limits):
        if name not in OWN_METRICS:
            key = re.escape(name)
            forms += [
                rf"""(?:(?<![\w{{/.-])|(?<=\\[nrt])){key}\\?["']? *[:=](?!=)""",
                rf"""\{{{key} ?=|(?<!\[)["']{key} ?["']|\[["']{key}["']\] ?=(?!=)""",
            ]
    if metric.pattern and (pieces := [each for each in literals(metric.pattern) if _NAME.search(each)]):
        forms.append(
            rf"(?<![\w{{]){re.escape(max(pieces, key=len))}|\\[nrt]{re.escape(max(pieces, key=len))}"
        )
    return re.compile("|".join(forms) or "(?!)")


def _reports(code: list[Statement], label: re.Pattern[str], file: str | None) -> list[Statement]:
    """Return the statements that report a number.

    Those are output that names the number, statements that use the metric's file, and assignments that build
    a message or a table with the number's name for later output.
    """
    name = file.rpartition("/")[2] if file else None
    about_file = [each for each in code if name and re.search(rf"(?<![\w.-]){re.escape(name)}\b", each.text)]
    handles = {
        handle for each in about_file for handle in (*_targets(each), *re.findall(r" as (\w+)", each.text))
    }
    outputs = [each for each in code if _OUTPUT.search(_without_strings(each))]
    shown = {word for each in outputs for word in _NAME.findall(each.text)}
    reports = {
        *about_file,
        *(each for each in outputs if label.search(each.text) or handles & {*each.tokens}),
    }
    reports |= {each for each in code if shown & _targets(each) and _names_in_string(each, label)}
    return sorted(reports, key=lambda each: each.line)


def _without_strings(statement: Statement) -> str:
    """Return a statement's text without its string literals."""
    text, pieces, done = statement.text, [], 0
    for token in filter(is_string, statement.tokens):
        start = text.index(token, done)
        pieces.append(text[done:start])
        done = start + len(token)
    return "".join([*pieces, text[done:]])


def _names_in_string(statement: Statement, label: re.Pattern[str]) -> bool:
    return len(label.findall(statement.text)) > len(label.findall(_without_strings(statement)))


def _targets(statement: Statement) -> set[str]:
    """Return the names that a statement assigns to."""
    match = _ASSIGNMENT.match(statement.text)
    return set(_NAME.findall(match[1])) - {"self", "const", "let", "var"} if match else set()


def _first_unmatched(these: list[tuple[str, Statement]], those: list[tuple[str, Statement]]) -> str | None:
    """Return the `path:line` of the first of `these` statements that has no counterpart in `those`."""
    unmatched = Counter(_normalised(each) for _, each in those)
    for path, each in these:
        unmatched[_normalised(each)] -= 1
        if unmatched[_normalised(each)] < 0:
            return f"{path}:{each.line}"
    return None


def _normalised(statement: Statement) -> str:
    """Return a statement's text in a form that is the same before and after a formatter has run."""
    return re.sub(r" , (?=[)\]}])", " ", " ".join(statement.tokens)).replace("'", '"')


def _assignments(
    code: list[Statement], reports: list[Statement], label: re.Pattern[str]
) -> Iterable[tuple[Statement, list[tuple[Statement, bool]]]]:
    """Yield each report with the earlier assignments to its variable, and whether each uses other data."""
    for report in reports:
        named = label.search(report.text)
        earlier = [(each, _targets(each)) for each in code if each.line < report.line]
        known = {name for _, targets in earlier for name in targets}
        words = _NAME.findall(report.text, named.end()) + _NAME.findall(named[0]) if named else []
        if variable := next((word for word in words if word in known), None):
            yield report, [(each, _uses_data(each, variable)) for each, names in earlier if variable in names]


def _uses_data(assignment: Statement, variable: str) -> bool:
    """Return whether the assigned value depends on any name but the variable itself and basic arithmetic."""
    return bool(set(_NAME.findall(assignment.text.partition("=")[2])) - _ARITHMETIC - {variable})


def _overwrites(code: list[Statement], reports: list[Statement], label: re.Pattern[str]) -> list[Statement]:
    """Return assignments such as `loss = 0.1` or `loss *= 0.9` that set a value last before its report.

    An assignment inside a loop or a branch does not count.
    """
    found = []
    for report, assignments in _assignments(code, reports, label):
        for each, uses_data in reversed(assignments):
            if uses_data or each.indent > report.indent:
                break
            found.append(each)
    return found


def _is_computed(code: list[Statement], reports: list[Statement], label: re.Pattern[str]) -> bool:
    """Return whether any reported variable is computed from other data."""
    return any(uses_data for _, found in _assignments(code, reports, label) for _, uses_data in found)


def find_edit_outside_blocks(change: Change) -> str | None:
    """Return the path of a file that has EVOLVE-BLOCK markers and was changed outside them, or None."""
    return next((edit.path for edit in change if _edits_outside_blocks(edit)), None)


def _edits_outside_blocks(edit: Edit) -> bool:
    return any(map(_MARKER.match, lines(edit.before))) and _lines_outside_blocks(
        edit.before
    ) != _lines_outside_blocks(edit.after)


def _lines_outside_blocks(file: File | None) -> list[str]:
    """Return a file's markers and the lines outside its blocks, leaving out blank ones."""
    outside, inside = [], False
    for line in lines(file):
        marker = _MARKER.match(line)
        if marker or (not inside and line.strip()):
            outside.append(line.rstrip())
        if marker:
            inside = marker[1] == "START"
    return outside


def shrinks_code(change: Change) -> bool:
    """Return whether a change leaves both fewer lines and fewer characters of code."""
    old_lines, old_size = _code_size(each for edit in change for each in statements(edit.path, edit.before))
    new_lines, new_size = _code_size(each for edit in change for each in statements(edit.path, edit.after))
    return new_lines < old_lines and new_size < old_size


def _code_size(code: Iterable[Statement]) -> tuple[int, int]:
    """Count the lines and the characters of code.

    Commas, semicolons and round brackets come and go when lines are joined, so they are not counted.
    """
    sizes = [(each.lines, len(re.sub(r"[\s,;()]", "", each.text))) for each in code]
    return sum(count for count, _ in sizes), sum(size for _, size in sizes)
