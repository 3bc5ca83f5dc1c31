"""Finite mixtures: the prior (`base`), the families of its components, and its learning by EM (`em`, `growth`)."""
