"""What every other folder needs: errors, values, metrics, limits, precisions and thresholds."""
