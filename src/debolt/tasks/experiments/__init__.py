"""The experiments of Li and Chen (2020), with measurements."""
