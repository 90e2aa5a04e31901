"""Phenotypes and covariates."""
