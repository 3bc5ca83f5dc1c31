"""Gaussian algebra that the priors for real values share."""
