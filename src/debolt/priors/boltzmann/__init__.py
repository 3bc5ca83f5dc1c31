"""Boltzmann machines as priors."""
