"""Runs a PyTorch module as the original of a model. Nothing here imports torch unless the user has passed a module."""
