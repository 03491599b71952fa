"""Split a sparse matrix into short diagonals, which vector instructions multiply without a gather.

The rows are taken in groups, one row to a lane. A *diagonal* of a group is the entries (r + i,
c + i) for each lane i, with zeros where the matrix has none. Its sources are consecutive channels.
On a lattice few of those entries are zero, and most groups have the same diagonals and share them.
"""

import numba
import numpy as np

_CANDIDATES = 4093  # The size of the hash table of groups that a later one may share diagonals with


@numba.njit(cache=True, nogil=True)
def split(
    rows: np.ndarray, columns: np.ndarray, entries: np.ndarray, groups: int, width: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The diagonals of a matrix in coordinate form, for groups of `width` rows.

    Returns:
        The weights of the stored diagonals, `width` for each. For each stored diagonal, its first
        column minus its group's first row. For each group, the start and the end of its stored
        diagonals, and how many diagonals all earlier groups have, shared or not. For each entry,
        its position in the weights as they would be if no diagonal were shared.
    """
    shift = int(np.log2(width))
    order, bounds = _sort_by_group(rows, groups, shift)
    weights = np.empty(len(entries) * width, entries.dtype)
    starts, positions = np.empty(len(entries), np.int64), np.empty(len(entries), np.int64)
    spans = np.zeros((groups, 3), np.int64)
    candidates = np.zeros(_CANDIDATES, np.int64)
    middle = groups * width
    number = np.full(2 * middle, -1)  # A diagonal's number in its group, by middle + start
    stored = total = 0
    for group in range(groups):
        members, count = order[bounds[group] : bounds[group + 1]], 0
        for e in members:
            if number[middle + columns[e] - rows[e]] < 0:
                number[middle + columns[e] - rows[e]] = 0
                starts[stored + count] = columns[e] - rows[e]
                count += 1
        own_starts = starts[stored : stored + count]
        own = weights[stored * width : (stored + count) * width]
        _sort(own_starts)
        own[:] = 0
        for d in range(count):
            number[middle + own_starts[d]] = d
        signature = 0.0
        for e in members:
            position = number[middle + columns[e] - rows[e]] * width + (rows[e] & (width - 1))
            own[position] += entries[e]
            positions[e] = total * width + position
            signature += entries[e] * (position * position + columns[e] - rows[e] + 0.5)
        for d in range(count):
            number[middle + own_starts[d]] = -1

        slot = hash(signature) % _CANDIDATES
        first, last = spans[candidates[slot], 0], spans[candidates[slot], 1]
        if not (
            _equal(starts[first:last], own_starts)
            and _equal(weights[first * width : last * width], own)
        ):
            first, last, candidates[slot] = stored, stored + count, group
            stored += count
        spans[group, 0], spans[group, 1], spans[group, 2] = first, last, total
        total += count
    return weights[: stored * width].copy(), starts[:stored].copy(), spans, positions


@numba.njit(inline="always")
def _sort_by_group(rows: np.ndarray, groups: int, shift: int) -> tuple[np.ndarray, np.ndarray]:
    """A counting sort. It gives the order of the entries, and where each group begins in it."""
    bounds, order = np.zeros(groups + 2, np.int64), np.empty(len(rows), np.int32)
    for row in rows:
        bounds[(row >> shift) + 2] += 1
    for group in range(groups):
        bounds[group + 2] += bounds[group + 1]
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
