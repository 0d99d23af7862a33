"""Recovers, from a log, how a vendor's tool quantized a float model. docs/compilers.md explains the method."""
