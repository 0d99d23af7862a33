"""Finds the nodes of a model that do not compute what the module or the model that it was made from does."""
