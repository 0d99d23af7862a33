"""Tests a device with drawn models of one operator or one pattern: `workbench.sweep`."""
