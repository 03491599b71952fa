"""Split a sparse matrix into short diagonals, which vector instructions multiply without a gather.

The rows are taken in *bands* of equal height. A *diagonal* of a band is the entries (r + i, c + i)
for all its rows r + i, with zeros where the matrix has none. So its sources are consecutive
channels. On a lattice few of those entries are zero, and most bands share their diagonals.
"""

import numba
import numpy as np

_CANDIDATES = 4093  # The size of the hash table of bands that a later one may share diagonals with


@numba.njit(cache=True, nogil=True)
def split(
    rows: np.ndarray, columns: np.ndarray, entries: np.ndarray, bands: int, height: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The diagonals of a matrix in coordinate form, for bands of `height` rows.

    Returns:
        The weights of the stored diagonals, `height` for each. For each stored diagonal, its first
        column minus its band's first row. For each band, the start and the end of its stored
        diagonals, and how many diagonals all earlier bands have, shared or not. For each entry,
        its position in the weights as they would be if no diagonal were shared.
    """
    shift = int(np.log2(height))
    order, bounds = _sort_by_band(rows, bands, shift)
    weights = np.empty(len(entries) * height, entries.dtype)
    starts, positions = np.empty(len(entries), np.int64), np.empty(len(entries), np.int64)
    table = np.zeros((bands, 3), np.int64)
    candidates = np.zeros(_CANDIDATES, np.int64)
    middle = bands * height
    number = np.full(2 * middle, -1)  # A diagonal's number in its band, by middle + start
    stored = total = 0
    for band in range(bands):
        members, count = order[bounds[band] : bounds[band + 1]], 0
        for e in members:
            if number[middle + columns[e] - rows[e]] < 0:
                number[middle + columns[e] - rows[e]] = 0
                starts[stored + count] = columns[e] - rows[e]
                count += 1
        own_starts = starts[stored : stored + count]
        own = weights[stored * height : (stored + count) * height]
        _sort(own_starts)
        own[:] = 0
        for d in range(count):
            number[middle + own_starts[d]] = d
        signature = 0.0
        for e in members:
            position = number[middle + columns[e] - rows[e]] * height + (rows[e] & (height - 1))
            own[position] += entries[e]
            positions[e] = total * height + position
            signature += entries[e] * (position * position + columns[e] - rows[e] + 0.5)
        for d in range(count):
            number[middle + own_starts[d]] = -1

        slot = hash(signature) % _CANDIDATES
        first, last = table[candidates[slot], 0], table[candidates[slot], 1]
        if not (
            _equal(starts[first:last], own_starts)
            and _equal(weights[first * height : last * height], own)
        ):
            first, last, candidates[slot] = stored, stored + count, band
            stored += count
        table[band, 0], table[band, 1], table[band, 2] = first, last, total
        total += count
    return weights[: stored * height].copy(), starts[:stored].copy(), table, positions


@numba.njit(inline="always")
def _sort_by_band(rows: np.ndarray, bands: int, shift: int) -> tuple[np.ndarray, np.ndarray]:
    """A counting sort. It gives the order of the entries, and where each band begins in it."""
    bounds, order = np.zeros(bands + 2, np.int64), np.empty(len(rows), np.int32)
    for row in rows:
        bounds[(row >> shift) + 2] += 1
    for band in range(bands):
        bounds[band + 2] += bounds[band + 1]
    for e, row in enumerate(rows):
        order[bounds[(row >> shift) + 1]] = e
        bounds[(row >> shift) + 1] += 1
    return order, bounds


@numba.njit(inline="always")
def _sort(values: np.ndarray) -> None:
    """Sort in place. Most are in order already, and Numba's sort allocates even then."""
    for i in range(1, len(values)):
        if values[i] < values[i - 1]:
            values.sort()
            break


@numba.njit(inline="always")
def _equal(first: np.ndarray, second: np.ndarray) -> bool:
    same = len(first) == len(second)
    for i in range(len(first) if same else 0):
        same &= first[i] == second[i]
    return same
