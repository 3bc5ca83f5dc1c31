"""Gaussian algebra that the priors for continuous columns share."""
