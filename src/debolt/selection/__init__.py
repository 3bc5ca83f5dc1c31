"""Choosing a prior, stacking, cross-fitting, and the checks that need no clean data."""
