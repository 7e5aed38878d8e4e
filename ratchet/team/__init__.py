"""Runs the model roles that propose, check, repair and review a change. `Team` is the entry point.

A role is one job for a model, such as proposer or sceptic, and a turn is one run of a role. A step is one
request to the model, with the tool calls that follow it. A pattern is a way of combining roles that a setting
turns on or off, such as the panel. docs/agents.md describes the patterns.
"""

from ratchet.team.team import Team

__all__ = ["Team"]
