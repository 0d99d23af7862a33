"""Runs cases on a device, shrinks the failing ones, and learns their conditions."""
