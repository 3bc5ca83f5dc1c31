"""The schema, observations, tilts, the contracts of priors and channels, and the fit loop."""
