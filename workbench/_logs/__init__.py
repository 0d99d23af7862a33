"""Logs: a device's tensors by name, recorded live or read from a dump."""
