"""The database, which is the truth about every run."""

from ratchet.store.database import Store

__all__ = ["Store"]
