"""Haseman-Elston regression and PCGC: exact and stochastic."""
