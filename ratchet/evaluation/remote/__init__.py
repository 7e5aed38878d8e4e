"""What all slots on other machines share, however they are reached.

A `RemoteSlot` (slot.py) gives each job to a `Proxy` (proxy.py), which sends it over a `Channel` (calls.py) to a
`Worker` (worker.py), along with the files that the worker lacks (blobs.py). launch/ and ray/ provide the channels.
"""
