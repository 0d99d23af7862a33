"""What users can do about a finding: export a repro, or apply a remedy."""
