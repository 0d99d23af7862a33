"""Runs a comparison: the loop over samples, the workers and the progress bar."""
