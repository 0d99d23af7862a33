"""Runs what a model was made from: a PyTorch module, or other models. Each gets the model's inputs in its own form."""
