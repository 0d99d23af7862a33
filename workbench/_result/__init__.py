"""The result classes that users hold."""
