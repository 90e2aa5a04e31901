"""The two ways in which `daskh2.h2` comes by its GRMs: held in memory, or as products."""
