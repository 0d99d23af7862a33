"""Draws valid cases. Nothing here knows of a device."""
