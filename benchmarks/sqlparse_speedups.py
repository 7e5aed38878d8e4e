"""Six small speed-ups of sqlparse (BSD licence, by Andi Albrecht and contributors), and a workload for them.

Each is a file, a line to find in it, and the code to put before that line. None changes what is parsed.
"""

import sys
from pathlib import Path

REQUIREMENT = "sqlparse==0.5.3"

SPEEDUPS = {
    "search for a token without a closure": (
        "sql.py",
        "        return self._token_matching(lambda tk:",
        """\
        tokens = self.tokens
        for at in range(idx, len(tokens) if end is None else end):
            if imt(tokens[at], i, m, t):
                return at, tokens[at]
        return None, None
""",
    ),
    "skip the passes for keywords that a statement lacks": (
        "engine/grouping.py",
        "        func(stmt)\n",
        """\
        word = {group_if: 'IF', group_for: 'FOR', group_begin: 'BEGIN', group_brackets: '['}.get(func)
        if word and word not in stmt.value.upper():
            continue
""",
    ),
    "lex blanks and commas without a regular expression": (
        "lexer.py",
        "            for rexmatch, action in",
        """\
            if char == ' ':
                yield tokens.Whitespace, char
                continue
            if char in ',()':
                yield tokens.Punctuation, char
                continue
""",
    ),
    "search for one pattern or class without a call for each token": (
        "sql.py",
        "        idx += 1\n",
        """\
        if t is None and type(m) is tuple and not i:
            for at, token in enumerate(self.tokens[idx + 1:end], idx + 1):
                if token.ttype is m[0] and token.match(*m):
                    return at, token
            return None, None
        if t is None and m is None and i:
            for at, token in enumerate(self.tokens[idx + 1:end], idx + 1):
                if isinstance(token, i):
                    return at, token
            return None, None
""",
    ),
    "test lists of patterns without a generator": (
        "utils.py",
        "    if m:\n",
        """\
    if m and type(m) is list and not t:
        for pattern in m:
            if token.ttype is pattern[0] and token.match(*pattern):
                return True
        return False
    if t and not m and type(t) is not list:
        return token.ttype is not None and token.ttype in t
""",
    ),
    "step over blanks without a closure": (
        "sql.py",
        "        idx += 1  # alot",
        """\
        if skip_ws and not skip_cm:
            tokens = self.tokens
            for at in range(idx - 1, -1, -1) if _reverse else range(idx + 1, len(tokens)):
                if not tokens[at].is_whitespace:
                    return at, tokens[at]
            return None, None
""",
    ),
}

WORKLOAD = """\
import hashlib, os, random, sys

sys.path.insert(0, "playground")
import sqlparse

rng = random.Random(int(os.environ.get("RATCHET_SEED", 0)))
name = lambda: rng.choice("abcdefgh") + "_" + str(rng.randrange(100))
digest = hashlib.sha256()
for _ in range(120):
    columns = ", ".join(f"{name()}.{name()} AS {name()}" for _ in range(4))
    query = (
        f"SELECT {columns}, count({name()}), CASE WHEN {name()} > 3 THEN 'x' ELSE 'y' END FROM {name()} t "
        f"JOIN (SELECT {name()}, max({name()}) FROM {name()} GROUP BY {name()}) u ON t.id = u.id "
        f"WHERE {name()} IN (1, 2, 3) AND {name()} + 1 < {rng.randrange(1000)} ORDER BY {name()} DESC;"
    )
    pending = list(sqlparse.parse(query))
    for token in pending:
        digest.update(f"{type(token).__name__} {token.ttype} {token.value}".encode())
        pending += token.tokens if token.is_group else ()
print(digest.hexdigest())
"""


def applied(text, title):
    """Return a file's text with one speed-up in it."""
    _, line, code = SPEEDUPS[title]
    assert text.count(line) == 1, title
    return text.replace(line, code + line)


if __name__ == "__main__":  # as the benchmark's agent, in a copy of the repository
    path = Path("playground/sqlparse", SPEEDUPS[sys.argv[1]][0])
    path.write_text(applied(path.read_text(), sys.argv[1]))
