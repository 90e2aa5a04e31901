"""The account of what quality control removes, and why."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from daskh2.errors import InputError
from daskh2.messages import log

_NEVER_MANY = 2


@dataclass(frozen=True)
class Step:
    """One filter of the funnel."""

    kind: str
    """``"samples"`` or ``"variants"``."""
    reason: str
    removed: int
    left: int


@dataclass(frozen=True)
class Alarm:
    """The share that a filter should never remove, and what is likely to be wrong if it would."""

    share: float
    cause: str
    off: str
    """The option that turns the filter off."""


class Exclusions:
    """Samples or variants, each removed for the first reason that applies to it."""

    def __init__(self, kind: str, size: int, funnel: list[Step], allow_large_losses: bool) -> None:
        self.kind, self.funnel, self.allow_large_losses = kind, funnel, allow_large_losses
        self.kept = np.ones(size, bool)
        self._step, self._value = np.full(size, -1, np.int32), np.full(size, np.nan)

    def remove(
        self,
        reason: str,
        applies: NDArray[np.bool_],
        values: NDArray[np.floating] | None = None,
        alarm: Alarm | None = None,
    ) -> None:
        leaving = self.kept & applies
        count, before = int(leaving.sum()), int(self.kept.sum())
        loss = f"{count:,} of {before:,} {self.kind} ({count / before:.0%}) would be removed: {reason}."
        if alarm and count > max(alarm.share * before, _NEVER_MANY) and not self.allow_large_losses:
            raise InputError(
                f"{loss} {alarm.cause} To go on, give {alarm.off} to skip this filter, or "
                "--allow-large-losses to apply it."
            )
        if count == before:
            raise InputError(loss)
        self.kept &= ~leaving
        self._step[leaving] = len(self.funnel)
        if values is not None:
            self._value[leaving] = values[leaving]
        self.funnel.append(Step(self.kind, reason, count, before - count))

    def columns(self) -> pl.DataFrame:
        """For each, the ``reason`` (null if it is kept) and the ``value`` that was judged."""
        reasons = pl.Series([*(step.reason for step in self.funnel), None], dtype=pl.String)
        return pl.DataFrame({"reason": reasons.gather(self._step), "value": self._value})


def log_funnel(funnel: list[Step]) -> None:
    for step in funnel:
        log.info(f"{step.removed:>11,} {step.kind:<8} {step.reason}")
