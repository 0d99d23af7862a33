"""Exports the smallest model that shows a fault, for a bug report."""
