"""Turns what users pass as `inputs` into checked feeds: arrays, files, folders, pictures or random values."""
