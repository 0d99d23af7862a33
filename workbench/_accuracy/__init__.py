"""Measures how far the shipped outputs are from the original model's, and says why."""
