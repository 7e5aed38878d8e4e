"""The research team: who proposes, checks, mends and reviews, and when."""

from ratchet.team.team import Team

__all__ = ["Team"]
