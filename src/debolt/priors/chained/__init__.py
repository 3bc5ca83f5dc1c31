"""Draws of a whole table by chained equations, in which every pair of columns is linked directly."""
