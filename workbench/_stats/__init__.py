"""Sums up what the judge found: a row for each sample, and statistics that merge over samples."""
