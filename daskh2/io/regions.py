"""Stretches of the genome: from BED files, from ``chr:start-end``, or by name.

Regions are a table of ``chromosome``, ``start`` and ``end``, counted from 1 with both ends inside.
"""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from daskh2.errors import InputError
from daskh2.io.atomic import StrPath
from daskh2.io.chromosomes import canonical, identities, is_numbered
from daskh2.io.text import read_lines

RegionList = StrPath | Sequence[StrPath]

MHC = "6:25000000-34000000"
"""Covers the extended MHC (Horton et al. 2004) in GRCh37 and GRCh38 alike."""

# The regions of Anderson et al. (2010), as lifted over from NCBI36 in the R package plinkQC,
# without the stray fragments that lifting leaves on other chromosomes.
_LONG_RANGE_LD = {
    "GRCh37": """
        1:48227413-52227412 2:86146489-101133568 2:183291755-190291755 3:47524996-50024996
        3:83417310-86917310 5:44464243-50464243 5:128972101-131972101 6:25392021-33392022
        6:56892041-63942041 6:139958307-142458307 7:55032506-66362565 8:7962590-11962591
        8:42880843-49837447 8:111930824-114930824 10:36959994-43679994 11:87860352-90860352
        12:33108733-41713733 20:32536339-35066586""",
    "GRCh38": """
        1:47761741-51761740 2:85919366-100517106 2:182427028-189427029 3:47483506-49987563
        3:83368159-86868160 5:44464141-51168409 5:129636408-132636409 6:25391793-33424245
        6:57788604-61424451 6:139637170-142137170 7:54964813-66897578 8:8105068-12105082
        8:43025700-48924888 8:110918595-113918595 10:36671066-43184546 11:88127184-91127184
        12:32955799-41319931 20:33948533-36438183""",
}
_BUILDS = {
    **dict.fromkeys(("GRCH37", "HG19", "37"), "GRCh37"),
    **dict.fromkeys(("GRCH38", "HG38", "38"), "GRCh38"),
}
_HUMAN_LENGTHS = {"1": 249e6, "2": 243e6, "6": 171e6}
_SCHEMA = pl.Schema({"chromosome": pl.String(), "start": pl.Int64(), "end": pl.Int64()})

_Region = tuple[str, int, int]


def read_regions(regions: RegionList, build: str | None = None) -> pl.DataFrame:
    """The union of BED files, spans such as ``"6:25000000-34000000"`` and named regions.

    The names are ``"mhc"`` and ``"long-range-ld"``; the second needs the human ``build``.
    """
    if build is not None and str(build).upper() not in _BUILDS:
        raise InputError(f"The build must be GRCh37 (hg19) or GRCh38 (hg38), not '{build}'.")
    found: list[_Region] = []
    for item in regions if isinstance(regions, list | tuple) else [regions]:
        name = str(item).lower().replace("_", "-")
        if name == "mhc":
            found.append(_span(MHC))
        elif name == "long-range-ld":
            if build is None:
                raise InputError("long-range-ld differs by build: give --build GRCh37 or GRCh38.")
            found += map(_span, _LONG_RANGE_LD[_BUILDS[str(build).upper()]].split())
        else:
            found += _bed(str(item)) if Path(str(item)).exists() else [_span(str(item))]
    return pl.DataFrame(found, schema=_SCHEMA, orient="row")


def inside(
    regions: pl.DataFrame, chromosome: Iterable[object], position: ArrayLike
) -> NDArray[np.bool_]:
    """Whether each variant lies in any region. Variants may be in any order."""
    names, positions = pl.Series(chromosome).cast(pl.String), np.asarray(position)
    found = np.zeros(len(names), bool)
    spellings = names.unique().drop_nulls().to_list()
    for name, identity in zip(spellings, identities(spellings)):
        code = "23" if identity == "X" and "23" not in spellings else identity
        spans = regions.filter(pl.col("chromosome").is_in([canonical(name), identity, code]))
        if len(spans):
            rows = (names == name).arg_true().to_numpy()
            begun = np.searchsorted(np.sort(spans["start"].to_numpy()), positions[rows], "right")
            ended = np.searchsorted(np.sort(spans["end"].to_numpy()), positions[rows], "left")
            found[rows] = begun > ended
    return found


def looks_human(variants: pl.DataFrame) -> bool:
    """Whether there are 22 autosomes, or chromosomes 1, 2 and 6 end where the human ones do."""
    last = dict(variants.group_by("chromosome").agg(pl.col("position").max()).drop_nulls().rows())
    numbers = {int(name) for name in last if is_numbered(name)}
    if numbers - {0, 23, 24, 25, 26} == set(range(1, 23)):
        return not numbers >= {23, 24}  # zebrafish and sheep go on counting
    gaps = [abs(last[name] - length) for name, length in _HUMAN_LENGTHS.items() if name in last]
    return bool(gaps) and max(gaps) < 2.5e6


def _span(text: str) -> _Region:
    match = re.fullmatch(r"([^:\s]+):(\d[\d,_]{,17})-(\d[\d,_]{,17})", text.strip())
    if not match:
        raise InputError(
            f"The region '{text}' is not a file, a span such as {MHC}, mhc or long-range-ld."
        )
    start, end = (int(re.sub("[,_]", "", bound)) for bound in match.groups()[1:])
    if end < start:
        raise InputError(f"The region '{text}' ends before it starts.")
    return canonical(match[1]), start, end


def _bed(path: str) -> list[_Region]:
    """The intervals of a BED file, which counts from 0 and leaves the end outside."""
    lines = [line for line in read_lines(path) if not line.startswith(("track", "browser"))]
    found = []
    for index, line in enumerate(lines):
        cells = re.split(r"[\s,;]+", line.replace('"', ""))
        try:
            start, end = int(float(cells[1])), int(float(cells[2]))
        except (IndexError, ValueError, OverflowError):
            if index == 0 and len(lines) > 1 and not re.search(r"\b\d+\b", line):
                continue  # a header
            raise InputError(f"{path}: '{line}' is not a chromosome, a start and an end.") from None
        if not 0 <= start <= end < 1 << 62:
            raise InputError(f"{path}: '{line}' does not run from a start to a later end.")
        found.append((canonical(cells[0]), start + 1, end))
    return found
