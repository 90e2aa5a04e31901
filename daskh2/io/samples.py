"""Who is who: sample IDs, and the one place that matches them between sources."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskh2.errors import InputError, examples
from daskh2.io.atomic import StrPath
from daskh2.io.tables import Table, parse_table
from daskh2.io.text import read_bytes
from daskh2.messages import log

FAMILY_COLUMNS = ("FID", "FAMILY_ID", "FAMID", "FAMILY")
INDIVIDUAL_COLUMNS = ("IID", "SAMPLE_ID", "ID", "EID", "SAMPLE", "SAMPLEID", "INDIVIDUAL_ID")


@dataclass(frozen=True)
class Samples:
    """Family and individual IDs, as arrays of strings. An unknown family is ``"0"``."""

    family: NDArray[np.object_]
    individual: NDArray[np.object_]
    source: str
    """The file or argument that they came from, for messages."""

    @classmethod
    def of(
        cls, individual: Sequence[object], family: Sequence[object] | None = None, *, source: str
    ) -> "Samples":
        """Samples from any sequences of IDs."""
        family = ["0"] * len(individual) if family is None else family
        families, individuals = (np.array([*map(str, ids)], object) for ids in (family, individual))
        return cls(families, individuals, source)

    def __len__(self) -> int:
        return len(self.individual)

    def __getitem__(self, index: NDArray[np.integer] | NDArray[np.bool_] | slice) -> "Samples":
        return Samples(self.family[index], self.individual[index], self.source)

    @property
    def has_families(self) -> bool:
        """Whether the family IDs say anything that the individual IDs do not."""
        return not (np.all(self.family == "0") or np.all(self.family == self.individual))

    def labels(self) -> list[str]:
        """Each sample as ``FID IID``."""
        return [f"{family} {individual}" for family, individual in self.pairs()]

    def pairs(self) -> list[tuple[str, str]]:
        return list(zip(self.family, self.individual))

    def rows_in(self, other: "Samples") -> NDArray[np.intp]:
        """Where each of these samples stands in ``other``, or -1 if it is absent."""
        by_pair = self.has_families and other.has_families
        if not by_pair:
            for side, opposite in ((self, other), (other, self)):
                _require_unique_individuals(side, opposite)
            if self.has_families or other.has_families:
                bare = other if self.has_families else self
                log.info(f"{bare.source} has no family IDs: matching on individual IDs alone.")
        mine, theirs = (ids.pairs() if by_pair else ids.individual for ids in (self, other))
        row_of = {key: row for row, key in enumerate(theirs)}
        return np.array([row_of.get(key, -1) for key in mine], np.intp)

    def match(self, other: "Samples") -> NDArray[np.intp]:
        """As `rows_in`, but two sources without a sample in common are refused."""
        if not len(other):
            raise InputError(f"{other.source} lists no sample.")
        rows = self.rows_in(other)
        if not np.any(rows >= 0):
            raise InputError(
                f"No sample of {other.source} ({examples(other.labels())}) is in "
                f"{self.source} ({examples(self.labels())}). {_likely_cause(self, other)}"
            )
        return rows


SampleList = StrPath | Samples | Sequence[Any]
"""A file, or a sequence of IDs or of (family, individual) pairs."""


def is_header(cells: Sequence[str]) -> bool:
    """Whether a row starts with the name of an ID column."""
    return cells[0].lstrip("# ").upper() in FAMILY_COLUMNS + INDIVIDUAL_COLUMNS


def samples_of(table: Table, family: str | None, individual: str, unique: bool = True) -> Samples:
    """The samples named in a table's ID columns."""
    blank = table.cells[individual].is_null().arg_true()
    if len(blank):
        raise table.error(blank[0], "the sample has no ID")
    families = table.cells[family].fill_null("0").to_list() if family else None
    samples = Samples.of(table.cells[individual].to_list(), families, source=table.path)
    first: dict[tuple[str, str], int] = {}
    may_repeat = table.cells[individual].n_unique() < len(samples)
    for row, key in enumerate(samples.pairs() if unique and may_repeat else ()):
        if first.setdefault(key, row) != row:
            name = " ".join(key if family else key[1:])
            raise table.error(row, f"sample '{name}' is also on line {table.lines[first[key]]}")
    return samples


def read_sample_list(path: StrPath) -> Samples:
    """A list such as ``--keep`` takes: FID and IID, or IID alone. Other columns are ignored."""
    if not (data := read_bytes(path)).strip():
        return Samples.of([], source=str(path))
    table = parse_table(str(path), data, header=is_header)
    family, individual = table.columns[:2] if len(table.columns) > 1 else (None, table.columns[0])
    if table.has_header:
        family, individual = table.find(*FAMILY_COLUMNS), table.require(*INDIVIDUAL_COLUMNS)
    listed = samples_of(table, family, individual, unique=False)
    return listed[
        np.array(list({key: row for row, key in enumerate(listed.pairs())}.values()), int)
    ]


def choose_samples(
    samples: Samples, keep: SampleList | None, remove: SampleList | None
) -> tuple[NDArray[np.bool_], dict[str, list[str]]]:
    """Which samples pass ``--keep`` and ``--remove``, and who does not, by reason."""
    chosen = np.ones(len(samples), bool)
    dropped: dict[str, list[str]] = {}
    if keep is not None:
        chosen &= samples.match(_listed(keep, "keep")) >= 0
        drop(dropped, "not in --keep", samples[~chosen])
    if remove is not None:
        unwanted = samples.rows_in(listed := _listed(remove, "remove")) >= 0
        if len(listed) and not unwanted.any():
            log.warning(f"No sample of {listed.source} is in {samples.source}: none was removed.")
        drop(dropped, "in --remove", samples[chosen & unwanted])
        chosen &= ~unwanted
    if not chosen.any():
        raise InputError(f"No sample of {samples.source} is left after --keep and --remove.")
    return chosen, dropped


def withdrawn(samples: Samples) -> tuple[NDArray[np.bool_], str]:
    """Which samples no analysis may use, and the reason."""
    negative = [name[:1] == "-" and name[1:].isdecimal() for name in samples.individual]
    return np.array(negative, bool), "negative ID, as biobanks mark withdrawals"


def is_listed(samples: Samples, ids: SampleList) -> NDArray[np.bool_]:
    """Which samples are in a list; perhaps none."""
    return samples.rows_in(_listed(ids, "the list")) >= 0


def drop(dropped: dict[str, list[str]], reason: str, samples: Samples) -> None:
    """Record and say that ``samples`` are left out."""
    if len(samples):
        dropped[reason] = samples.labels()
        log.info(f"Left out {len(samples):,} samples: {reason} ({examples(dropped[reason])}).")


def _listed(ids: SampleList, name: str) -> Samples:
    if isinstance(ids, Samples):
        return ids
    if isinstance(ids, str | os.PathLike):
        return read_sample_list(ids)
    pairs = dict.fromkeys(tuple(each) if np.ndim(each) else ("0", each) for each in ids)
    return Samples.of([pair[1] for pair in pairs], [pair[0] for pair in pairs], source=name)


def _require_unique_individuals(side: Samples, opposite: Samples) -> None:
    wanted = set(opposite.individual)
    repeated = [name for name, n in Counter(side.individual).items() if n > 1 and name in wanted]
    if repeated:
        raise InputError(
            f"{side.source} has several samples called {examples(repeated)}, and without family "
            f"IDs in both it and {opposite.source} they cannot be told apart."
        )


def _likely_cause(one: Samples, other: Samples) -> str:
    for left, right in ((one, other), (other, one)):
        if {f"{f}_{i}" for f, i in left.pairs()} & set(right.individual):
            return f"{right.source} joins them as FID_IID; split that into two columns."
    if set(one.individual) & set(other.individual):
        return "The individual IDs agree but the family IDs do not."
    return "IDs are compared as text, exactly; check also for joined FID_IID forms."
