"""Right values in wrong places: recovers the map between the indices of two tensors, and names it."""
