"""Gaussian algebra that the priors for real data share."""
