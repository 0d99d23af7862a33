"""Reads the files that vendors' tools dump as a `Log`."""
