"""Runs evaluations on a Ray cluster. It is imported only when `evaluate.ray` is set.

A call travels from the daemon (`cluster`, then `relay`) through a child process that talks to Ray (`driver`) to a
machine of the cluster, where an actor runs the worker of remote/.
"""
