"""Runs a device in a child process, on this machine or on a board."""
