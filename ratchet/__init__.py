"""Autoresearch on a git repository, with a history you can trust."""
