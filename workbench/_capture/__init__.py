"""Gets one sample's tensors from a live device, a log or a reference."""
