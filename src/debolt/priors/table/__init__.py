"""A probability for each string of bits."""
