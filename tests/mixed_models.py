"""GRMs, traits and a textbook restricted likelihood, for the tests of REML."""

import numpy as np

from daskh2.io.samples import Samples
from daskh2.io.triangle import Grm


def grm_of(matrix, name="grm", samples=None):
    samples = samples or Samples.of([f"S{i}" for i in range(len(matrix))], source=name)
    return Grm(name, samples, matrix[np.tril_indices(len(matrix))].astype(np.float32))


def write_gcta(prefix, grm):
    grm.values.tofile(f"{prefix}.grm.bin")
    np.savetxt(f"{prefix}.grm.id", grm.samples.pairs(), "%s", "\t")


def scores(n, m, seed=0, sibship=1, populations=1):
    """Standardised genotypes as samples by variants, with siblings side by side."""
    rng = np.random.default_rng(seed)
    z = rng.standard_normal((n, m))
    if sibship > 1:
        z = (z + rng.standard_normal((n, m))[np.arange(n) // sibship]) / np.sqrt(2)
    if populations > 1:
        z += 0.4 * rng.standard_normal((populations, m))[np.arange(n) * populations // n]
    return (z - z.mean(axis=0)) / z.std(axis=0)


def grm_from(z, name="grm"):
    return grm_of(z @ z.T / z.shape[1], name)


def trait_from(z, h2, seed=0):
    rng = np.random.default_rng(1000 + seed)
    genetic = z @ rng.standard_normal(z.shape[1]) * np.sqrt(h2 / z.shape[1])
    return genetic + rng.standard_normal(len(z)) * np.sqrt(1 - h2)


def log_likelihood(variances, matrices, y, x):
    """GCTA's restricted log likelihood; the last variance is the residual's."""
    v = sum(t * k for t, k in zip(variances, [*matrices, np.eye(len(y))]))
    inverse = np.linalg.inv(v)
    inner = x.T @ inverse @ x
    p = inverse - inverse @ x @ np.linalg.solve(inner, x.T @ inverse)
    return -(np.linalg.slogdet(v)[1] + np.linalg.slogdet(inner)[1] + y @ p @ y) / 2
