"""Formats of genotypes: PLINK, PGEN, BGEN, VCF and the Zarr store."""
