"""Questions put to data and to fitted models."""
