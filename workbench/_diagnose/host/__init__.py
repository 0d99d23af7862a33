"""Slips of the host: the program that feeds the device and reads its outputs."""
