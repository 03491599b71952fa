"""The frequency and the damping of each channel of a trained bulb."""

import math
from copy import deepcopy
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from kiii_torch.analysis.plots import get_axes
from kiii_torch.recurrent import Bulb, BulbRNN

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Resonances(NamedTuple):
    """The result of `resonances`: the least damped oscillation of each channel at rest.

    Attributes:
        frequency: Its frequency in cycles per frame, as (blocks, channels). A `BulbRNN` has one
            block for each layer and direction.
        damping: The rate at which its amplitude decays per frame, as (blocks, channels).
    """

    frequency: Tensor
    damping: Tensor


def resonances(rnn: BulbRNN) -> Resonances:
    """The resonant frequency and the damping of each channel of a `BulbRNN`.

    They come from the eigenvalues of one step of the layer's integrator, linearised at rest.

    Args:
        rnn: The layer, trained or not.

    Example:
        >>> analysis.resonances(BulbRNN(3, 16, num_layers=2)).frequency.shape
        torch.Size([2, 8])
    """
    if not isinstance(rnn, BulbRNN):
        raise TypeError(
            f"resonances takes a BulbRNN, not {type(rnn).__name__}. Use fixed_points for a K-set."
        )
    steps = torch.stack([_step_matrices(bulb) for bulb in rnn.modules() if isinstance(bulb, Bulb)])
    poles = torch.linalg.eigvals(steps).log()
    frequency, damping = poles.imag.abs() / (2 * math.pi), -poles.real
    chosen = (frequency / damping.abs()).argmax(-1, keepdim=True)
    return Resonances(*(part.gather(-1, chosen)[..., 0] for part in (frequency, damping)))


@torch.no_grad()
def _step_matrices(bulb: Bulb) -> Tensor:
    """For each channel, the matrix that advances a small state of its KII by one frame."""
    bulb, small = deepcopy(bulb).cpu().double(), 1e-9
    nodes, size = len(bulb.wiring.nodes), 2 * len(bulb.wiring.nodes)
    # Row i starts with the i-th state variable displaced, in every channel at once.
    x, v = (small * torch.eye(size).double()).repeat_interleave(bulb.channels, 1).chunk(2, 1)
    _, end = bulb(x.new_zeros(size, 1, bulb.channels), bulb.initial_state(size)._replace(x=x, v=v))
    matrices = torch.cat([end.x, end.v], 1).view(size, size, -1).permute(2, 1, 0) / small
    kii = torch.tensor([i for i in range(size) if bulb.wiring.nodes[i % nodes].name[0] in "MG"])
    return matrices[:, kii][:, :, kii]


def plot_resonances(rnn: BulbRNN, ax: "Axes | None" = None) -> "Axes":
    """Plot the `resonances` of a `BulbRNN`. Before training, they lie near straight lines.

    Args:
        rnn: The layer, trained or not.
        ax: The matplotlib Axes to draw on. None makes a new figure.

    Example:
        >>> ax = analysis.plot_resonances(BulbRNN(3, 16))
    """
    found = resonances(rnn)
    ax = get_axes(ax, xlabel="channel", ylabel="per frame", yscale="log")
    for row, (frequency, damping) in enumerate(zip(*found)):
        ax.plot(frequency, "o", color=f"C{row}", markersize=4, label=f"frequency, block {row}")
        ax.plot(damping, "x", color=f"C{row}", markersize=4, label=f"damping, block {row}")
    ax.locator_params("x", integer=True)
    ax.legend()
    return ax
