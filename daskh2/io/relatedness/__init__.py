"""GRMs, and what is computed from them: kinship, components and REML fits."""
