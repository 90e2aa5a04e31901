"""The loop that parses the samples' cells of VCF lines, such as ``0|1:0.98``."""

import numpy as np
from numpy.typing import NDArray

from daskh2.jit import kernel

Text = NDArray[np.uint8]

_TAB, _RETURN, _COLON, _COMMA, _DOT, _SLASH, _BAR, _MINUS, _PLUS, _ZERO, _E = b"\t\r:,./|-+0e"


@kernel(_nrt=False)  # counting references to the arrays would take most of the time
def parse_cells(
    text: Text, lines: NDArray[np.int64], calls: NDArray[np.int8], values: NDArray[np.float32]
) -> int:
    """Fill ``calls`` as ``call_genotype``, and ``values`` with one field's numbers, where given.

    Each row of ``lines`` gives where a line's cells start, the places of GT and of the field among
    the parts of a cell (or -1), and the number of alleles. Every line has its line end. Returns how
    many cells were read before the first faulty one.
    """
    n_samples = calls.shape[1]
    for row in range(len(lines)):
        at, call_place, field_place, n_alleles = lines[row]
        for sample in range(n_samples):
            place, first, second = 0, -1, -1
            while True:
                if place == call_place:
                    first, at = _allele(text, at)
                    second = -2
                    if (text[at] == _SLASH) | (text[at] == _BAR):
                        second, at = _allele(text, at + 1)
                elif place == field_place:
                    for index in range(values.shape[2]):
                        values[row, sample, index], at = _number(text, at)
                        if text[at] != _COMMA:
                            break
                        at += 1
                    else:  # the rest are for further alleles
                        at = _skip(text, at)
                else:
                    at = _skip(text, at)
                if text[at] != _COLON:
                    break
                at, place = at + 1, place + 1
            ends = text[at] == _TAB
            if sample == n_samples - 1:  # a tab may trail
                ends = _TAB < text[at + ends] <= _RETURN
            if not ends or max(first, second) >= n_alleles:
                return row * n_samples + sample
            calls[row, sample, 0], calls[row, sample, 1] = min(first, 127), min(second, 127)
            at += 1
    return len(lines) * n_samples


@kernel(inline="always")
def _allele(text: Text, at: int) -> tuple[int, int]:
    if text[at] == _DOT:
        return -1, at + 1
    if _is_digit(text[at]) and not _is_digit(text[at + 1]):
        return text[at] - _ZERO, at + 1
    value, stop = _digits(text, at, 0.0)
    return int(min(value, 1e9) if stop > at else 1e9), stop


@kernel(inline="always")
def _number(text: Text, at: int) -> tuple[float, int]:
    """NaN for a dot or ``nan``."""
    sign = -1.0 if text[at] == _MINUS else 1.0
    start = at + (sign < 0)
    value, at = _digits(text, start, 0.0)
    if at == start and text[at] != _DOT:
        return np.nan, _skip(text, at) if text[at] | 32 == ord("n") else at
    power = 0
    if text[at] == _DOT:
        value, stop = _digits(text, at + 1, value)
        power, at = at + 1 - stop, stop
        if stop == start + 1:
            return np.nan, at
    if text[at] | 32 == _E:
        down = text[at + 1] == _MINUS
        exponent, at = _digits(text, at + 1 + (down or text[at + 1] == _PLUS), 0.0)
        power += int(min(exponent, 400)) * (-1 if down else 1)
    return sign * value * 10.0**power, at


@kernel(inline="always")
def _digits(text: Text, at: int, value: float) -> tuple[float, int]:
    while _is_digit(text[at]):
        value, at = 10 * value + (text[at] - _ZERO), at + 1
    return value, at


@kernel(inline="always")
def _is_digit(byte: int) -> np.bool_:
    return np.uint8(byte - _ZERO) < 10


@kernel(inline="always")
def _skip(text: Text, at: int) -> int:
    """Where this part of a cell ends."""
    while text[at] != _COLON and text[at] > _RETURN:
        at += 1
    return at
