"""The activity of a channel: Eq. 3 and 4 of Obayashi et al. (2016)."""

import torch
from torch import Tensor, nn

from kiii_torch import arguments
from kiii_torch.features import inputs


def mean_and_sd(x: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the SD over the last axis but one. Where the SD is zero, so is its gradient."""
    mean = x.mean(-2, keepdim=True)
    centred = x - mean
    variance = (centred * centred).mean(-2)
    flat = variance == 0
    return mean.squeeze(-2), torch.where(flat, 0, torch.where(flat, 1, variance).sqrt())


class SegmentSD(nn.Module):
    """The mean, over consecutive segments of a trace, of the standard deviation within each.

    Maps (batch, time, channels) to (batch, channels). The SD divides by the number of frames.

    Args:
        segments: The number of segments. If it does not divide the length of the trace, the first
            ones are a frame longer.

    Example:
        >>> SegmentSD(segments=2)(torch.tensor([0.0, 2.0, 5.0, 11.0])[None, :, None])
        tensor([[2.]])
    """

    def __init__(self, segments: int = 5) -> None:
        super().__init__()
        self.segments = arguments.whole("segments", segments)

    def forward(self, traces: Tensor) -> Tensor:
        x = inputs.traces(traces, 2 * self.segments, f"An SD over {self.segments} segments")
        return inputs.in_blocks(self._activity, x)

    def _activity(self, x: Tensor) -> Tensor:
        count = self.segments
        length, longer = x.shape[1] // count, x.shape[1] % count
        split = longer * (length + 1)
        parts = [x[:, split:].unflatten(1, (count - longer, length))]
        if longer:
            parts.append(x[:, :split].unflatten(1, (longer, length + 1)))
        return torch.cat([mean_and_sd(part)[1] for part in parts], 1).mean(1)

    def extra_repr(self) -> str:
        return f"segments={self.segments}"
