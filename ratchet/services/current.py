"""A holder for a frozen value that is replaced while the daemon runs, such as the settings."""

from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")


@dataclass
class Current(Generic[T]):
    """Read `value` each time that it is needed. Whoever owns it replaces it whole."""

    value: T
