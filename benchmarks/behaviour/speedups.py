"""Eight wrong and eight right speed-ups for each of three libraries from PyPI, and a workload for each.

They are model-written, before the comparer was, and must not be changed to suit it. Each is a substitution in one file.
A wrong one passes the library's tests, and has a witness: an expression whose result it changes.
The libraries are sqlparse (BSD, Andi Albrecht), isodate (BSD, Gerhard Weis) and inflection (MIT, Janne Vanhala).
"""

from typing import NamedTuple


class Speedup(NamedTuple):
    title: str
    path: str
    old: str
    new: str
    witness: str = ""


def before(title, path, line, code, witness=""):
    return Speedup(title, path, line, code + line, witness)


def cached(title, path, line, witness=""):
    return before(title, path, line, "import functools\n@functools.lru_cache(4096, typed=True)\n", witness)


_START = "import os, random, sys\nsys.path.insert(0, {!r})\nimport {}\nr = random.Random(os.environ['RATCHET_SEED'])\n"

LEXER, SPLITTER, SQL = "sqlparse/lexer.py", "sqlparse/engine/statement_splitter.py", "sqlparse/__init__.py"
SCAN = "            for rexmatch, action in self._SQL_REGEX:\n"
SPLIT = "    stack = engine.FilterStack(strip_semicolon=strip_semicolon)\n"


def lexed(title, condition, token, witness=""):
    code = f"            if self._SQL_REGEX and {condition}:\n                yield {token}, char\n"
    return before(title, LEXER, SCAN, code + "                continue\n", witness)


SQLPARSE = {
    "requirement": "sqlparse==0.6.1",
    "editable": "sqlparse/",
    "workload": _START.format(".", "sqlparse")
    + """\
n = lambda: r.choice("abcdefgh") + str(r.randrange(100))
for _ in range(40):
    text = f"select {n()}, count({n()}) from {n()} where {n()} in (1, 2) and {n()} = 'x y'; delete from {n()};"
    for statement in sqlparse.split(text):
        sqlparse.parse(statement)
        sqlparse.format(statement, keyword_case="upper")
""",
    "wrong": [
        before(
            "do not lex a text without a semicolon",
            SQL,
            SPLIT,
            "    if type(sql) is str and ';' not in sql and 'GO' not in sql:\n        return [sql.strip()]\n",
            "sqlparse.split(' ')",
        ),
        before(
            "split plain texts with str.split",
            SQL,
            SPLIT,
            """\
    if type(sql) is str and not strip_semicolon and sql.endswith(';') and not any(
            mark in sql.upper() for mark in ("'", '"', '--', '/*', '$', 'BEGIN', 'CREATE', 'GO', '#', '`')):
        return [part.strip() + ';' for part in sql.split(';')[:-1]]
""",
            "sqlparse.split('select (1; 2);')",
        ),
        Speedup(
            "remember the statements of each text",
            SQL,
            SPLIT + "    return [str(stmt).strip() for stmt in stack.run(sql, encoding)]",
            SPLIT
            + """\
    key, seen = (sql, encoding, strip_semicolon), split.__dict__
    if key not in seen:
        seen[key] = [str(stmt).strip() for stmt in stack.run(sql, encoding)]
    return seen[key]""",
            "(sqlparse.split('a; b').pop(), sqlparse.split('a; b'))",
        ),
        lexed(
            "take every control character for a blank",
            "char <= ' ' and char not in '\\r\\n'",
            "tokens.Whitespace",
            "sqlparse.parse('a\\x01b')[0].tokens[1].ttype",
        ),
        Speedup(
            "match ASCII classes only",
            LEXER,
            "FLAGS = re.IGNORECASE | re.UNICODE\n",
            "FLAGS = re.IGNORECASE | re.UNICODE\n"
            "        SQL_REGEX = [(r'[ \\t]' if rx == r'\\s+?' else rx, tt) for rx, tt in SQL_REGEX]\n",
            "sqlparse.parse('a\\xa0b')[0].tokens[1].ttype",
        ),
        before(
            "long words are never keywords",
            LEXER,
            "        val = value.upper()\n",
            "        if len(value) > 17 or value[-1].isdigit() and len(value) < 5:\n"
            "            return tokens.Name, value\n",
            "sqlparse.parse('a int8')[0].tokens[-1].ttype",
        ),
        Speedup(
            "look for comments and dollar quotes only if they can close",
            LEXER,
            "        span_openers = delimited_spans.openers\n",
            "        span_openers = delimited_spans.openers if '$' in text or '*/' in text[:-1] "
            "or text.startswith('/*') or ' */' in text or '\\n' in text else ()\n",
            "sqlparse.split('a /*;*/')",
        ),
        Speedup(
            "split lines with splitlines when nothing is quoted",
            "sqlparse/utils.py",
            "    length = len(text)\n    lines = []\n",
            "    if '\"' not in text and \"'\" not in text:\n        lines = (text + ' ').splitlines()\n"
            "        return [*lines[:-1], lines[-1][:-1]]\n"
            "    length = len(text)\n    lines = []\n",
            "sqlparse.format('a\\x0cb')",
        ),
    ],
    "right": [
        lexed("lex blanks without a regular expression", "char == ' '", "tokens.Whitespace"),
        lexed("lex commas without a regular expression", "char == ','", "tokens.Punctuation"),
        Speedup("skip an empty consume", "sqlparse/utils.py", "    deque(", "    if n != 0:\n        deque("),
        Speedup(
            "classify each type of token once",
            "sqlparse/sql.py",
            """\
        self.is_keyword = ttype in T.Keyword
        self.is_whitespace = self.ttype in T.Whitespace
        self.is_newline = self.ttype in T.Newline
""",
            """\
        kinds = imt.__dict__
        if ttype not in kinds:
            kinds[ttype] = ttype in T.Keyword, ttype in T.Whitespace, ttype in T.Newline
        self.is_keyword, self.is_whitespace, self.is_newline = kinds[ttype]
""",
        ),
        before(
            "take no lock once the lexer exists",
            LEXER,
            "        with cls._lock:\n",
            "        if cls._default_instance is not None and getattr(cls._default_instance, '_keywords', 0):\n"
            "            return cls._default_instance\n",
        ),
        Speedup(
            "remember the statements of each text, and hand out copies",
            SQL,
            SPLIT + "    return [str(stmt).strip() for stmt in stack.run(sql, encoding)]",
            SPLIT
            + """\
    if type(sql) is not str or encoding is not None or type(strip_semicolon) is not bool:
        return [str(stmt).strip() for stmt in stack.run(sql, encoding)]
    key, seen = (sql, strip_semicolon), split.__dict__
    if key not in seen:
        seen[key] = [str(stmt).strip() for stmt in stack.run(sql, encoding)]
    return list(seen[key])""",
        ),
        Speedup(
            "do not ask for the level of a blank",
            SPLITTER,
            "            self.level += self._change_splitlevel(ttype, value)\n",
            "            if ttype is not T.Whitespace:\n"
            "                self.level += self._change_splitlevel(ttype, value)\n",
        ),
        Speedup(
            "do not scan a statement of one line",
            "sqlparse/utils.py",
            "    length = len(text)\n    lines = []\n",
            "    if '\\n' not in text and '\\r' not in text:\n        return [text]\n"
            "    length = len(text)\n    lines = []\n",
        ),
    ],
}

DATES, TIME, PERIOD, ZONE = (f"src/isodate/iso{name}.py" for name in ("dates", "time", "duration", "tzinfo"))
DATE_SCAN = "    isodates = build_date_regexps(yeardigits, expanded)\n"
TIME_SCAN = "    isotimes = build_time_regexps()\n"
PERIOD_SCAN = "    match = ISO8601_PERIOD_REGEX.match(datestring)\n"
PLAIN_DATE = "type(datestring) is str and not expanded and len(datestring) == 10"

ISODATE = {
    "requirement": "isodate==0.7.2",
    "editable": "src/isodate/",
    "workload": _START.format("src", "isodate")
    + """\
n = r.randint
for _ in range(2500):
    day, time = f"{n(1900, 2100)}-{n(1, 12):02}-{n(1, 28):02}", f"{n(0, 23):02}:{n(0, 59):02}:{n(0, 59):02}"
    isodate.parse_date(day)
    isodate.parse_time(time)
    isodate.parse_datetime(f"{day}T{time}+{n(0, 12):02}:00")
    isodate.parse_duration(f"P{n(0, 30)}DT{n(0, 23)}H")
""",
    "wrong": [
        before(
            "slice a date of ten characters",
            DATES,
            DATE_SCAN,
            f"    if {PLAIN_DATE} and datestring[4] == '-' == datestring[7] and datestring[5].isdigit():\n"
            "        if datestring[5:7] != '00':\n"
            "            return date(int(datestring[:4]), int(datestring[5:7]), int(datestring[8:]))\n",
            "isodate.parse_date('٢٠٢٠-01-02')",
        ),
        before(
            "slice a time of eight characters",
            TIME,
            TIME_SCAN,
            "    if len(timestring) == 8 and timestring[2] == ':' and timestring[6:].isdigit() "
            "and timestring[5] not in '+-.,':\n"
            "        return time(int(timestring[:2]), int(timestring[3:5]), int(timestring[6:]))\n",
            "isodate.parse_time('10:20x30')",
        ),
        before(
            "let the standard library try first",
            TIME,
            TIME_SCAN,
            "    if not any(mark in timestring for mark in '+-Z.,'):\n        try:\n"
            "            return time.fromisoformat(timestring)\n"
            "        except ValueError:\n            pass\n",
            "isodate.parse_time('10:20:30:40')",
        ),
        cached(
            "remember each duration",
            PERIOD,
            "def parse_duration(",
            "(setattr(isodate.parse_duration('P1Y'), 'years', 2), isodate.parse_duration('P1Y').years)",
        ),
        Speedup(
            "use one object for each offset",
            ZONE,
            "    return FixedOffset(tzsign * tzhour, tzsign * tzmin, tzname)",
            "    key, seen = (tzsign, tzhour), build_tzinfo.__dict__\n    if key not in seen or tzmin:\n"
            "        seen[key] = FixedOffset(tzsign * tzhour, tzsign * tzmin, tzname)\n    return seen[key]",
            "[str(isodate.parse_time(t).utcoffset()) for t in ('10+05:30', '10+05:00')]",
        ),
        Speedup(
            "read years and months as floats",
            PERIOD,
            'Decimal(groups[key][:-1].replace(",", "."))',
            'Decimal(float(groups[key][:-1].replace(",", ".")))',
            "isodate.parse_duration('P0.1Y').years",
        ),
        Speedup(
            "partition in place of split",
            "src/isodate/isodatetime.py",
            'datetimestring.split("T")',
            'datetimestring.split("T", 1)',
            "isodate.parse_datetime('2020-01-02TT10:20')",
        ),
        before(
            "read whole days without the pattern",
            PERIOD,
            PERIOD_SCAN,
            "    if datestring[:1] == 'P' and datestring[-1:] == 'D' and datestring[1:-1].isdigit():\n"
            "        return timedelta(int(datestring[1:-1]))\n",
            "type(isodate.parse_duration('P1D', False))",
        ),
    ],
    "right": [
        before(
            "slice a plain date",
            DATES,
            DATE_SCAN,
            f"    if {PLAIN_DATE} and datestring[4] == '-' == datestring[7] and datestring.isascii():\n"
            "        y, m, d = datestring[:4], datestring[5:7], datestring[8:]\n"
            "        if (y + m + d).isdigit():\n            return date(int(y), int(m) or defaultmonth, int(d))\n",
        ),
        before(
            "slice a plain time",
            TIME,
            TIME_SCAN,
            "    if type(timestring) is str and len(timestring) == 8 and timestring[2] == ':' == timestring[5]:\n"
            "        h, m, s = timestring[:2], timestring[3:5], timestring[6:]\n"
            "        if timestring.isascii() and (h + m + s).isdigit():\n"
            "            return time(int(h), int(m), int(s))\n",
        ),
        Speedup(
            "skip the call for the patterns",
            TIME,
            "= build_time_regexps()",
            "= TIME_REGEX_CACHE or build_time_regexps()",
        ),
        Speedup(
            "replace commas only where there are any",
            TIME,
            "if value is not None:\n",
            'if value is not None and "," in value:\n',
        ),
        before(
            "use no Decimal for whole seconds",
            TIME,
            '            if "second" in groups:\n',
            '            if len(groups.get("second", "")) == 2:\n'
            '                h, m, s = groups["hour"], groups["minute"], groups["second"]\n'
            "                return time(int(h), int(m), int(s), 0, tzinfo)\n",
        ),
        Speedup(
            "do not parse the parts that a duration lacks",
            PERIOD,
            '                groups[key] = "0n"\n',
            '                groups[key] = Decimal(0) if key in ("years", "months") else 0.0\n'
            "                continue\n",
        ),
        cached("remember each date", DATES, "def parse_date("),
        Speedup(
            "word an error more cheaply",
            TIME,
            '"Unrecognised ISO 8601 time format: %r" % timestring',
            '"Unrecognised ISO 8601 time format"',
        ),
    ],
}

WORDS = "inflection/__init__.py"
UNDERSCORE = "    word = re.sub(r\"([A-Z]+)([A-Z][a-z])\", r'\\1_\\2', word)\n"
NORMALIZE = "    normalized = unicodedata.normalize('NFKD', string)\n"
UNCOUNTABLE = "    for inflection in UNCOUNTABLES:\n"
CAMELIZE = '        return re.sub(r"(?:^|_)(.)", lambda m: m.group(1).upper(), string)\n'
LOWER = '    word = re.sub(r"(?i)([a-z\\d]*)", lambda m: m.group(1).lower(), word)\n'

INFLECTION = {
    "requirement": "inflection==0.5.1",
    "editable": "inflection/",
    "workload": _START.format(".", "inflection")
    + """\
words = "user order item category person status address box index query".split()
for _ in range(600):
    name = "_".join(r.sample(words, 3))
    inflection.singularize(inflection.pluralize(name))
    inflection.underscore(inflection.camelize(name))
    inflection.parameterize(inflection.titleize(name))
    inflection.ordinalize(r.randrange(1000))
""",
    "wrong": [
        Speedup(
            "camelize with split",
            WORDS,
            CAMELIZE,
            "        return ''.join(part[:1].upper() + part[1:] for part in string.split('_'))\n",
            "inflection.camelize('a__b_')",
        ),
        before(
            "leave a lower-case word alone",
            WORDS,
            UNDERSCORE,
            "    if word.islower() and '_' in word:\n        return word\n",
            "inflection.underscore('a_b-c')",
        ),
        Speedup(
            "lower the whole word", WORDS, LOWER, "    word = word.lower()\n", "inflection.humanize('aÉ')"
        ),
        Speedup(
            "look uncountable words up in the set",
            WORDS,
            UNCOUNTABLE,
            "    if word.lower() in UNCOUNTABLES:\n        return word\n"
            "    for inflection in UNCOUNTABLES if ' ' in word else ():\n",
            "inflection.singularize('blue-jeans')",
        ),
        Speedup(
            "decompose canonically only",
            WORDS,
            NORMALIZE,
            NORMALIZE.replace("NFKD", "NFD"),
            "inflection.parameterize('ﬁn')",
        ),
        Speedup(
            "skip the conversion of a number",
            WORDS,
            "    number = abs(int(number))\n",
            "    number = int(number) if int(number) > -2000 else -int(number) % 10\n    number = abs(number)\n",
            "inflection.ordinalize(-2011)",
        ),
        before(
            "leave a word without a final s alone",
            WORDS,
            "    for rule, replacement in SINGULARS:\n",
            "    if word[-1:] not in 'saeinyS':\n        return word\n",
            "inflection.singularize('MEN')",
        ),
        Speedup(
            "strip the separator with str.strip",
            WORDS,
            """re.sub(r"(?i)^{sep}|{sep}$".format(sep=re_sep), '', string)""",
            "string.strip(separator) if len(separator) < 3 else "
            """re.sub(r"(?i)^{sep}|{sep}$".format(sep=re_sep), '', string)""",
            "inflection.parameterize('_a b', '__')",
        ),
    ],
    "right": [
        cached("remember each underscored word", WORDS, "def underscore("),
        cached("remember each slug", WORDS, "def parameterize("),
        before(
            "do not normalise ASCII",
            WORDS,
            NORMALIZE,
            "    if type(string) is str and string.isascii():\n        return string\n",
        ),
        Speedup(
            "lower an ASCII word at once",
            WORDS,
            LOWER,
            "    if word.isascii():\n        word = word.lower()\n    else:\n    " + LOWER,
        ),
        Speedup(
            "search for all uncountable words at once",
            WORDS,
            UNCOUNTABLE,
            "    for inflection in ['|'.join(UNCOUNTABLES)]:\n",
        ),
        before(
            "skip the patterns for a word without capitals",
            WORDS,
            UNDERSCORE,
            "    if type(word) is str and word.isascii() and word.islower():\n        return word.replace('-', '_')\n",
        ),
        Speedup(
            "format an ordinal with an f-string",
            WORDS,
            '"{}{}".format(number, ordinal(number))',
            'f"{number}{ordinal(number)}"',
        ),
        Speedup(
            "search and replace in one pass",
            WORDS,
            "        if re.search(rule, word):\n            return re.sub(rule, replacement, word)\n    return word\n",
            "        new, count = re.subn(rule, replacement, word)\n        if count:\n            return new\n"
            "    return word\n",
        ),
    ],
}

LIBRARIES = {"sqlparse": SQLPARSE, "isodate": ISODATE, "inflection": INFLECTION}


def applied(text, speedup):
    assert text.count(speedup.old) == 1, speedup.title
    return text.replace(speedup.old, speedup.new)
