"""Products with a symmetric matrix that is held as its lower triangle, row by row."""

import numpy as np
from numpy.typing import NDArray

from daskh2.jit import kernel

Singles = NDArray[np.float32]


@kernel(fastmath={"reassoc", "contract"})
def rows_times(triangle: Singles, top: int, bottom: int, vectors: Singles) -> Singles:
    """What some rows, and their mirror image, add to the product with each row of ``vectors``."""
    products = np.zeros_like(vectors)
    for j in range(top, bottom):
        row = triangle[j * (j + 1) // 2 :]
        for index in range(len(vectors)):
            x, y = vectors[index], products[index]
            own, total = x[j], row[j] * x[j]
            for k in range(j):
                total += row[k] * x[k]
                y[k] += row[k] * own
            y[j] += total
    return products
