"""Turns the judge's measurements into findings, with their evidence, cost and cause."""
