"""Takes the sentences out of the standard library's docstrings, and splits them by docstring."""

import ast
import hashlib
import json
import re
import sysconfig
from pathlib import Path

PACKAGES = (
    "asyncio collections concurrent email http importlib json logging multiprocessing unittest urllib xml"
)
DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def docstrings(package):
    for path in sorted(Path(sysconfig.get_path("stdlib"), package).rglob("*.py")):
        if "test" not in path.parts[-2:]:
            nodes = (node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, DOCUMENTED))
            yield from filter(None, map(ast.get_docstring, nodes))


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()[:10]


def save(path, value):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(json.dumps(value))


found = {}
for package in PACKAGES.split():
    for docstring in docstrings(package):
        for sentence in re.split(r"(?<=\.) ", " ".join(docstring.split())):
            if 4 <= len(sentence.split()) <= 60:
                found.setdefault(digest(sentence), (sentence, package, digest(docstring)))
training = [(sentence, package) for sentence, package, group in found.values() if group < "8"]
asked = {id: found[id] for id in sorted(found) if found[id][2] >= "8"}
save("prepare/data/task.json", {"training": training, "sentences": [one[0] for one in asked.values()]})
save("prepare/answers/answers.json", asked)
print(f"{len(training)} sentences to learn from, and {len(asked)} to classify")
