"""Restricted maximum likelihood: exact and stochastic, for one trait and for several."""
