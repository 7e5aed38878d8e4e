"""Runs the steps on a tree, and returns what they measured.

The daemon gives a `Job` to a `Slot` (slot.py). `LocalSlot` (local.py) runs one `Evaluation` (steps.py) for it:
each step runs in a `SandboxedCopy`, and the package `reading` finds the numbers in its output.
host.py prepares the machine beforehand, and space.py cleans up afterwards.
launch/ and ray/ put the slots of remote/ on other machines.
"""
