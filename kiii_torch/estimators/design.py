"""Which banks hear a set of series: their time scales, and their random filters and planes."""

import numpy as np

from kiii_torch.estimators.bank import Bank
from kiii_torch.estimators.circuit import Circuit
from kiii_torch.estimators.recordings import Batch
from kiii_torch.wiring import KIIIParams

_REST, _GAIN = -0.35, 0.4  # These keep the receptors nearly always below 0.
_DT, _LEAD = 2.0, 3  # In that damped range, one step of 2 ms a frame is enough.
_TAPS = 9
_RECEPTORS, _MOST_RECEPTORS = 6, 32
_SHAPE_BANKS, _SHAPE_PLANES, _SHAPE_DRIVE = 10, 1536, 0.7
_LEVEL_BANKS, _LEVEL_PLANES, _LEVEL_DRIVE = 4, 1024, 0.35
_PLANES_A_RECEPTOR = 20  # The most in one bank
_FEWEST_FRAMES, _LEVEL_FRAMES = 24, 96  # What averaging leaves of a series
_AMPLE_FRAMES = 100  # With fewer, a bank takes two frames from one tap to the next, not one.
_QUIET = 0.01  # A series with a smaller share of the usual SD is not magnified further.
_READINGS, _HOP = 150, 3  # A longer trace is not read at every frame.


def draw_banks(
    batch: Batch, length: float, bypass: bool, rng: np.random.RandomState
) -> tuple[list[Bank], list[Bank]]:
    """The banks for shapes and those for levels, for series like `batch` and of about `length`.

    The filters for shapes sum to zero, and every other bank of them is deaf to a series' size.
    """
    circuit, channels = Circuit(KIIIParams(), _REST, _GAIN, _DT, bypass), batch.sums.shape[1]
    receptors = min(_MOST_RECEPTORS, _RECEPTORS + 3 * (channels - 1) // 2)

    def bank(spacing: int, most_planes: int, level: bool, relative: bool = False) -> Bank:
        planes = min(most_planes, _PLANES_A_RECEPTOR * receptors)
        stride = spacing if length / spacing >= _AMPLE_FRAMES else (spacing + 1) // 2
        stride = max(1, min(stride, int(length // _FEWEST_FRAMES)))
        stride = max(stride, int(length // _LEVEL_FRAMES)) if level else stride
        others = (rng.rand(receptors, 1) < 0.3) * max(1, channels // 16)
        heard = rng.rand(receptors, channels).argsort(1) <= others
        orders = [0 if level else 1 + index % 3 for index in range(receptors)]
        normals = rng.randn(receptors + 1, planes)
        if level:  # A plane for levels looks at up to three receptors.
            normals[:-1] *= rng.rand(receptors, planes).argsort(0) <= rng.randint(3, size=planes)
        drawn = Bank(
            circuit=circuit,
            dt=_DT,
            lead=_LEAD,
            hop=min(_HOP, max(1, int(length / stride / _READINGS))),
            stride=stride,
            dilation=max(1, round(spacing / stride)),
            quiet=_QUIET if relative else None,
            mix=rng.randn(receptors, channels) * heard,
            taps=np.stack([_filter(order, rng) for order in orders]),
            offset=np.zeros(receptors),
            centre=np.zeros(receptors),
            planes=normals,
            axes=0 if level else planes // 2,
        )
        return drawn.fitted(batch, _LEVEL_DRIVE if level else _SHAPE_DRIVE, not level, rng)

    shapes, levels = _spacings(length, _SHAPE_BANKS), _spacings(length / 2, _LEVEL_BANKS)
    shapes = [1, *shapes]  # The finest scale is heard both ways.
    return (
        [bank(s, _SHAPE_PLANES // len(shapes), False, i % 2 == 1) for i, s in enumerate(shapes)],
        [bank(s, _LEVEL_PLANES // len(levels), True) for s in levels],
    )


def _filter(order: int, rng: np.random.RandomState) -> np.ndarray:
    """Random taps: free for order 0, summing to zero for 1, and ever more high-pass above that."""
    taps = rng.randn(_TAPS - max(0, order - 1))
    if order > 1:
        return np.diff(np.pad(taps, order - 1), order - 1)
    return taps - order * taps.mean()


def _spacings(reach: float, most: int) -> list[int]:
    """The values between a filter's taps, rising geometrically until it spans `reach`."""
    spacings = np.unique(np.geomspace(1, max(1, reach / (_TAPS - 1)), most).round().astype(int))
    return np.resize(spacings, max(3, len(spacings))).tolist()
