"""Sums over a network, exact or sampled."""
