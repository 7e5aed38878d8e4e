"""The first five minutes: setting a repository up, and checking the set-up."""
