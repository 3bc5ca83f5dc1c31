"""The kinds of visible unit."""
