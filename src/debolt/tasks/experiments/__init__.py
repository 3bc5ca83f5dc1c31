"""The talk's experiments, with measurements."""
