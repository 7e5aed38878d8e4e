"""Stand in for a model in walkthrough.md: make one of four prepared changes to sqlparse 0.6.1."""

import os
from pathlib import Path

FLAGS = "        FLAGS = re.IGNORECASE | re.UNICODE\n"
COMBINE = """\
        # Custom patterns may not survive being combined, so they take the slow path.
        self._match_any = None
        if SQL_REGEX is keywords.SQL_REGEX:
            self._actions = {f'r{n}': tt for n, (_, tt) in enumerate(SQL_REGEX)}
            self._match_any = re.compile('|'.join(
                f'(?P<r{n}>{rx})' for n, (rx, _) in enumerate(SQL_REGEX)), FLAGS).match
"""
SCAN = "            for rexmatch, action in self._SQL_REGEX:\n"
MATCH_ONCE = """\
            if self._SQL_REGEX and self._match_any:
                if char in '(),;':
                    yield tokens.Punctuation, char
                    continue
                m = self._match_any(text, pos)
                if m and isinstance(self._actions[m.lastgroup], tokens._TokenType):
                    yield self._actions[m.lastgroup], m.group()
                    for _ in range(m.end() - pos - 1):
                        next(iterable)
                    continue

"""
KINDS = """\
        self.is_keyword = ttype in T.Keyword
        self.is_whitespace = self.ttype in T.Whitespace
        self.is_newline = self.ttype in T.Newline
"""
CACHED_KINDS = """\
        if ttype not in _KINDS:
            _KINDS[ttype] = ttype in T.Keyword, ttype in T.Whitespace, ttype in T.Newline
        self.is_keyword, self.is_whitespace, self.is_newline = _KINDS[ttype]
"""
STACK = "    stack = engine.FilterStack(strip_semicolon=strip_semicolon)\n"
SHORT_CUT = """\
    marks = ('"', '`', '$', '#', '--', '/*', '\\\\', 'BEGIN', 'CREATE', 'GO')
    if type(sql) is str and sql.rstrip().endswith(';') and not strip_semicolon:
        if not any(mark in sql.upper() for mark in marks):
            import re
            return [one.strip() for one in re.findall("(?:'[^']*'|[^;'])*;", sql)]
"""

# Each hypothesis has its edits: a file of sqlparse, the old text and the new text.
IDEAS = {
    "Do not convert keywords to upper case": [
        ("sql.py", "value.upper() if self.is_keyword else value", "value"),
    ],
    "Split plain statements with one regular expression": [
        ("__init__.py", STACK, SHORT_CUT + STACK),
    ],
    "Classify each token with fewer calls": [
        ("lexer.py", FLAGS, FLAGS + COMBINE),
        ("lexer.py", SCAN, MATCH_ONCE + SCAN),
        ("sql.py", "imt, remove_quotes\n", "imt, remove_quotes\n\n_KINDS = {}\n"),
        ("sql.py", KINDS, CACHED_KINDS),
    ],
    "Skip consume() when it has nothing to do": [
        ("utils.py", "    deque(", "    if n != 0:\n        deque("),
    ],
}

hypothesis = list(IDEAS)[(int(os.environ["RATCHET_EXPERIMENT"]) - 1) % len(IDEAS)]
for name, old, new in IDEAS[hypothesis]:
    path = Path("sqlparse", name)
    if new not in path.read_text() or len(new) < len(old):  # asked for a repair, it changes nothing
        path.write_text(path.read_text().replace(old, new, 1))
print(f"Hypothesis: {hypothesis}")
