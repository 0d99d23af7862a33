"""Finds the nodes of a model that do not compute what its PyTorch module does."""
