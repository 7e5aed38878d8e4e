"""Runs the steps on a tree and reads the metric."""
