"""Estimators applied to traits and GRMs that are aligned, giving records."""
