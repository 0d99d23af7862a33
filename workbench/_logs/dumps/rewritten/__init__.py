"""Matches the dump of a graph that a compiler has rewritten. A name is a hint there, and content decides."""
