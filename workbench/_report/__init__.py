"""The result as plain data, and its forms as text, HTML, JSON and CSV. Nothing here runs a model."""
