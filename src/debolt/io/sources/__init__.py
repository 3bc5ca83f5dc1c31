"""Data as users have it, in files or in memory: which of it is modelled, and what its noise is."""
