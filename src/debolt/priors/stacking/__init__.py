"""Base models whose predictions are stacked with a prior's."""
