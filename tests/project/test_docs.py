"""The manual names every setting, command and flag, its examples are valid, and its links lead somewhere."""

import re
import tomllib
from pathlib import Path
from urllib.parse import unquote

import click
import pytest

from ratchet import config
from ratchet.cli import main
from ratchet.records import Outcome
from ratchet.text import parse_duration
from tests.lab import merged

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SETTINGS = (ROOT / "docs/settings.md").read_text("utf-8")
COMMANDS = (ROOT / "docs/commands.md").read_text("utf-8")
SECTIONS = {
    name: field.annotation
    for name, field in config.Settings.model_fields.items()
    if hasattr(field.annotation, "model_fields")
}


def rows(heading):
    """The first table below a heading of the settings, as {key: default} for each key in a row."""
    table = re.search(r"(?m)(^\|.*\n)+", SETTINGS.partition(f"\n## {heading}\n")[2])[0]
    found = {}
    for keys, defaults in re.findall(r"(?m)^\| (`.*?) \| (.*?) \|", table):
        keys, values = re.findall(r"`(\w+)`", keys), re.findall(r"`(.*?)`", defaults) or [None]
        found |= zip(keys, values * len(keys) if len(values) == 1 else values, strict=True)
    return found


@pytest.mark.parametrize("name", [None, *SECTIONS])
def test_each_key_is_listed_with_its_default(name):
    section = SECTIONS[name] if name else config.Settings
    listed = rows(f"[{name}]" if name else "Top level")
    assert listed.keys() == section.model_fields.keys() - (set() if name else SECTIONS.keys())
    for key, text in listed.items():
        field = section.model_fields[key]
        if not field.is_required() and field.default is not None:
            value = tomllib.loads(f"value = {text}")["value"]
            seconds = isinstance(value, str) and isinstance(field.default, float)
            assert (parse_duration(value) if seconds else value) == field.default, key


def test_the_keys_of_inner_tables_are_named():
    for key in (*config.Price.model_fields, *config.RoleSettings.model_fields):
        assert f"`{key}`" in SETTINGS


def test_the_first_settings_are_valid():
    config.validate(tomllib.loads(re.search(r"(?s)```toml\n(.*?)```", SETTINGS)[1]), "docs/settings.md")


def flags(command):
    options = (each for each in command.params if isinstance(each, click.Option))
    return {flag for option in options for flag in (*option.opts, *option.secondary_opts)}


@pytest.mark.parametrize("name", main.commands)
def test_each_command_is_listed_with_just_its_flags(name):
    usages = re.findall(rf"(?m)^\| `({name}\b.*?)`", COMMANDS)
    assert usages
    listed = set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", " ".join(usages)))
    assert listed == flags(main.commands[name]) - flags(main)


def test_the_common_flags_are_named():
    for flag in flags(main):
        assert re.search(rf"`(ratchet )?{flag}\b", COMMANDS), flag


def test_each_outcome_is_explained():
    section = (
        (ROOT / "docs/review.md").read_text("utf-8").partition("\n## Outcomes\n")[2].partition("\n## ")[0]
    )
    first_cells = " ".join(re.findall(r"(?m)^\| (`.*?) \|", section))
    assert set(re.findall(r"`(\w+)`", first_cells)) == set(Outcome)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_example_commands_exist_with_their_flags(page):
    examples = re.findall(r"(?m)(?:^    |^\$ |`)ratchet ([a-z]+)([^`#|\n]*)", page.read_text("utf-8"))
    for name, rest in examples:
        assert name in main.commands
        used = set(re.findall(r"(?<!\S)--?[a-z][\w-]*", re.sub(r"'.*?'|\".*?\"", "", rest)))
        assert used <= flags(main.commands[name]) | flags(main), name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_example_settings_are_valid(page):
    """An example may leave out the required keys."""
    required = {
        "editable": ["src/"],
        "metric": {"name": "m", "goal": "minimize"},
        "evaluate": {"run": "true"},
    }
    for example in re.findall(r"(?s)```toml\n(.*?)```", page.read_text("utf-8")):
        config.validate(merged(required, tomllib.loads(example)), page.name)


def test_the_readme_lists_every_page():
    table = PAGES[0].read_text("utf-8").partition("\n## Manual\n")[2]
    assert set(re.findall(r"\(docs/([\w-]+\.md)\)", table)) == {page.name for page in PAGES[1:]}


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text("utf-8"))


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.strip().lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)", re.sub(r"`[^`\n]*`", "", prose(page))):
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken
