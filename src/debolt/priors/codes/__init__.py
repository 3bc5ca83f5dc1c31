"""Priors over other columns than the data's: one-hot groups as categories, and continuous columns as levels."""
