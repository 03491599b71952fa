"""The frequency and the damping of each channel of a trained bulb."""

import math
from copy import deepcopy
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from kiii_torch.analysis.plots import axes
from kiii_torch.recurrent import Bulb, BulbRNN

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Resonances(NamedTuple):
    """The least damped oscillation of each channel at rest.

    Attributes:
        frequency: (blocks, channels), in cycles a frame.
        damping: (blocks, channels): the rate at which its amplitude decays, per frame.
    """

    frequency: Tensor
    damping: Tensor


def resonances(rnn: BulbRNN) -> Resonances:
    """Each channel's resonance, from the eigenvalues of one step of the layer's own integrator."""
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
    """For each channel, the matrix that takes a small state of its KII one frame on."""
    bulb, small = deepcopy(bulb).cpu().double(), 1e-9
    nodes, size = len(bulb.wiring.nodes), 2 * len(bulb.wiring.nodes)
    # Row i starts with the i-th state variable displaced, in every channel at once.
    x, v = (small * torch.eye(size).double()).repeat_interleave(bulb.channels, 1).chunk(2, 1)
    _, end = bulb(x.new_zeros(size, 1, bulb.channels), bulb.initial_state(size)._replace(x=x, v=v))
    matrices = torch.cat([end.x, end.v], 1).view(size, size, -1).permute(2, 1, 0) / small
    kii = torch.tensor([i for i in range(size) if bulb.wiring.nodes[i % nodes].name[0] in "MG"])
    return matrices[:, kii][:, :, kii]


def plot_resonances(rnn: BulbRNN, ax: "Axes | None" = None) -> "Axes":
    """Each channel's frequency and damping. Before training, both lie near straight lines."""
    found = resonances(rnn)
    ax = axes(ax, xlabel="channel", ylabel="per frame", yscale="log")
    for row, (frequency, damping) in enumerate(zip(*found)):
        ax.plot(frequency, "o", color=f"C{row}", markersize=4, label=f"frequency, block {row}")
        ax.plot(damping, "x", color=f"C{row}", markersize=4, label=f"damping, block {row}")
    ax.locator_params("x", integer=True)
    ax.legend()
    return ax
