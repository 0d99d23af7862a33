"""Builds backends that are written in C, and runs nodes on them."""
