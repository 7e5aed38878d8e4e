"""One place where a seed is fixed, the words by which it is known, and how it is varied."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

COMMAND = "`run`"  # stands for the path of a seed that is in the command itself
SPLITS, MAKES_DATA = "it splits the data", "it makes the data"
# Offsets stay small, so that `seed * 1000 + epoch` still fits the 32 bits that NumPy takes.
_OFFSETS = 999_983

_SEED = re.compile(
    r"(?!(?:n|num|max|min|use|is|has|no)_|.*per_seed)(?:\w*_)?(?:seed|random_state)(?:_(?:value|val|base|everything))?\d*"
)
_SPLIT = re.compile(r"(?:^|_)(?:splits?|k?folds?|holdout|cv|val|valid|validation|test|eval)(?:_|$)")
_DATA = re.compile(r"(?:^|_)(?:data|datasets?|synthetic|task|problem)(?:_|$)")


@dataclass(frozen=True)
class Seed:
    """A value that is given to a source of random numbers, or a *setting*, which only names a value for that."""

    path: str
    line: int
    text: str  # for people, such as "torch.manual_seed(42)"
    span: tuple[int, int]  # of the value, in the file's bytes
    receiver: str  # the function that gets it, or the name of the setting
    value: int | None  # if the file says what it is
    form: str = "{sum}"  # what replaces the value, once `varied` has filled it in
    statement: str = ""  # by which it is known again in a candidate
    setting: bool = False
    hard: bool = True  # False if it may well come from RATCHET_SEED
    is_global: bool = False  # it seeds whatever draws after it
    task: str = ""  # why it seems to define the task
    obstacle: str = ""  # why it cannot be varied
    formula: str = ""  # the value, spelled out as far as its file tells
    overrides: bool = False  # a setting that replaces a default
    picks_item: bool = False  # a setting that its file uses as an index or the like
    # What the rest of the tree adds: the settings that it may read, and the values of the seeds that vary with it.
    feeds: tuple["Seed", ...] = field(default=(), compare=False)
    beside: frozenset[int] = field(default=frozenset(), compare=False)

    @property
    def place(self) -> str:
        return f"{self.path}@{self.span[0]}"

    @property
    def is_variable(self) -> bool:
        """Check whether a setting elsewhere may be the source of its value."""
        return not self.setting and self.form != "{sum}" and not self.obstacle

    def __str__(self) -> str:
        return f"{self.text} in {self.path}" + (f":{self.line}" if self.path != COMMAND else "")


def varied(source: bytes, seeds: Iterable[Seed], run_seed: int) -> bytes:
    """Add one offset to all these seeds. Equal seeds stay equal, different ones apart, and each line in its place."""
    offset, done_from = 1 + run_seed % _OFFSETS, len(source)
    for seed in sorted(seeds, key=lambda seed: seed.span, reverse=True):
        start, end = seed.span
        if end <= done_from:  # else a seed inside it has been varied
            code = source[start:end].decode("latin-1")
            # A value that arrives with the offset, from a setting or a caller, does not get it again.
            moved = tuple(sorted(_moved(value, offset) for value in seed.beside))
            new = seed.form.format(
                code=code,
                offset=offset,
                sum=_moved(seed.value or 0, offset),
                unless_name=f" and {code} not in {moved}" if moved else "",
                unless_seed=f" and seed not in {moved}" if moved else "",
            )
            source, done_from = source[:start] + new.encode("latin-1") + source[end:], start
    return source


def _moved(value: int, offset: int) -> int:
    overflows = any(value < top <= value + offset for top in (2**31, 2**32, 2**63, 2**64))
    return value - offset if overflows else value + offset


def key_of(name: str) -> str:
    """Return the name by which code reads a setting: `seed` for `--seed`, `SEED` or `trainer.seed`."""
    return snake_case(name.rpartition(".")[2])


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[-.]", "_", name.strip("-")).lower()


def names_seed(name: str) -> bool:
    return _SEED.fullmatch(snake_case(name)) is not None


def task_in(*names: str) -> str:
    """Say what part of the task these names speak of, as `split_seed` does, or return ""."""
    words = "_".join(map(snake_case, names)).replace("seed_val", "seed")
    return SPLITS if _SPLIT.search(words) else MAKES_DATA if _DATA.search(words) else ""
