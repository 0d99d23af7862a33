"""The known causes. One is named only if a replay with that fault gives the device's output."""
