"""Decides which file of a dump holds which tensor of the model."""
