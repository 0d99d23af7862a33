"""Reads and writes files: the stored container, files of arrays, and folders."""
