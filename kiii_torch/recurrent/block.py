"""One layer and one direction of a `BulbRNN`."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from kiii_torch.networks import State
from kiii_torch.recurrent.bulb import MAX_PERIOD, Bulb, integrating

_LEAST_NORMALISED = 4  # Normalising fewer features would leave too little of them.


class FrameLinear(nn.Linear):
    """``nn.Linear`` for (batch, time, features)."""

    def forward(self, input: Tensor) -> Tensor:
        # On the CPU a 1 x 1 convolution goes to oneDNN, which on AMD processors multiplies large
        # matrices twice as fast as the library behind nn.Linear.
        eager_cpu = input.is_cpu and not torch.compiler.is_compiling()
        if eager_cpu and input.numel() * self.out_features >= 2**24 and self.in_features >= 32:
            image = input.unsqueeze(2).permute(0, 3, 1, 2)
            mixed = functional.conv2d(image, self.weight[:, :, None, None], self.bias)
            return mixed.permute(0, 2, 3, 1).squeeze(2)
        return super().forward(input)


class Block(nn.Module):
    """``x = encode(input)``, and then ``norm(x + mix(gelu(bulb(receptors(x)))))``.

    Args:
        input_size: The features of the input. None takes `width` features as they are.
        width: The features of x. The bulb has half as many channels.
        proj_size: If not 0, a last linear map gives this many features.
        bias: Whether the linear maps and the normalisation have biases.
        max_period: See `Bulb`.
    """

    negative_slope: Tensor

    def __init__(
        self,
        input_size: int | None,
        width: int,
        proj_size: int = 0,
        bias: bool = True,
        max_period: float = MAX_PERIOD,
    ) -> None:
        super().__init__()
        channels = (width + 1) // 2
        self.encode = FrameLinear(input_size, width, bias) if input_size else nn.Identity()
        self.bulb = Bulb(channels, max_period)
        self.mix = FrameLinear(channels, width, bias)
        self.norm = nn.LayerNorm(width, bias=bias) if width >= _LEAST_NORMALISED else nn.Identity()
        self.project = FrameLinear(width, proj_size, bias=False) if proj_size else nn.Identity()
        self.register_buffer("negative_slope", (~integrating(channels)).to(self.mix.weight.dtype))

    def reset_parameters(self) -> None:
        """Initialise every parameter and buffer afresh."""
        self.negative_slope.copy_(~integrating(self.bulb.channels))
        for part in self.children():
            if not isinstance(part, nn.Identity):
                cast(nn.Linear | nn.LayerNorm | Bulb, part).reset_parameters()
        self.raise_thresholds()

    @torch.no_grad()
    def raise_thresholds(self) -> None:
        """Give the rectified channels a negative bias, so that small inputs leave them at 0."""
        if isinstance(self.encode, nn.Linear) and self.encode.bias is not None:
            self.encode.bias[: self.bulb.channels].masked_fill_(self.negative_slope == 0, -0.1)

    def receptors(self, x: Tensor) -> Tensor:
        """The bulb's input: the first half of x, with negative values cut in the slowest quarter.

        A channel whose input is exactly zero on most frames can hold a rare event for long.
        """
        x = x.narrow(-1, 0, len(self.negative_slope))
        return x * torch.maximum(x.detach().sign(), self.negative_slope.to(x.dtype))

    def forward(
        self, input: Tensor, state: State | None, lengths: Tensor | None
    ) -> tuple[Tensor, State]:
        """The output for a (batch, time, features) input, and the bulb's final state."""
        x = self.encode(input)
        trace, state = self.bulb(self.receptors(x), state, lengths=lengths)
        return self.project(self.norm(x + self.mix(functional.gelu(trace)))), state
