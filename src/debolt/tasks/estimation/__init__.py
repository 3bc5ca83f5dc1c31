"""The statistics behind `estimate`: proportions, means and regressions of clean data, from noisy data."""
