"""Sets several results side by side, such as those of a nightly run."""
