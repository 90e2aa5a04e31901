"""Cutting a chromosome where the least LD crosses."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray


def cut_blocks(
    crossing: NDArray[np.float64], position: NDArray[np.int64], longest: float, most: int
) -> list[int]:
    """The edges of blocks that span at most ``longest`` bases and hold at most ``most`` variants.

    ``crossing[j]`` is the LD between the variants before j and the others. A stretch that is too
    large is cut at its least crossing, but not so near an end as to leave a sliver. Of equal places,
    one in a gap as long as a fifth of a block is taken, or else the most central.
    """
    edges, stretches = [0], [(0, len(position))]
    while stretches:
        start, end = stretches.pop()
        first, last = position[start], position[end - 1]
        if last - first <= longest and end - start <= most:
            edges.append(end)
            continue
        cuts = np.arange(start + 1, end)
        before = np.maximum((position[cuts] - first) / longest, (cuts - start) / most)
        after = np.maximum((last - position[cuts - 1]) / longest, (end - cuts) / most)
        margin = np.minimum(before, after)
        allowed = margin >= min(0.2, margin.max())
        allowed &= crossing[cuts] == crossing[cuts[allowed]].min()
        cuts, margin = cuts[allowed], margin[allowed]
        in_gap = position[cuts] - position[cuts - 1] > longest / 5
        cut = int(cuts[np.lexsort((-margin, ~in_gap))[0]])
        stretches += reversed(list(pairwise((start, cut, end))))
    return edges
