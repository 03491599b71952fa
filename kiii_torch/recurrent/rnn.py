"""Stacked bulbs behind the interface of ``nn.LSTM``."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from kiii_torch import arguments
from kiii_torch.networks import State
from kiii_torch.recurrent.block import Block
from kiii_torch.recurrent.bulb import MAX_PERIOD, Bulb

Hidden = tuple[Tensor, Tensor]


class BulbRNN(nn.Module):
    """A recurrent layer of KII oscillators at many time scales, used as ``nn.LSTM`` is.

    Each layer feeds half of its features to a `Bulb`, mixes what comes out, adds that to the
    features, and normalises them.

    Args:
        input_size: The features of each frame of the input.
        hidden_size: The features of each layer and direction. There are half as many KIIs.
        num_layers: How many layers are stacked.
        batch_first: Input and output are (batch, time, features), not (time, batch, features).
        dropout: The probability of dropout on the output of each layer but the last.
        bidirectional: Each layer also runs backwards in time, and joins the two outputs.
        max_period: The period of the slowest KII before training, from 8 to 1e6 frames.
        bias: Whether the linear maps and the normalisation have biases.
        proj_size: If not 0, each layer's output is projected to this many features.
        device: Where the parameters are made.
        dtype: float32 or float64.

    Attributes:
        blocks: One module for each row of ``h_n``. ``blocks[i].bulb`` is its `Bulb`.

    Example:
        >>> rnn = BulbRNN(3, 32, num_layers=2, batch_first=True)
        >>> output, (h_n, c_n) = rnn(torch.randn(8, 100, 3))
        >>> output.shape, h_n.shape
        (torch.Size([8, 100, 32]), torch.Size([2, 8, 32]))
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        max_period: float = MAX_PERIOD,
        bias: bool = True,
        proj_size: int = 0,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.input_size = arguments.whole("input_size", input_size)
        self.hidden_size = arguments.whole("hidden_size", hidden_size, 1, 65_536)
        self.num_layers = arguments.whole("num_layers", num_layers, 1, 1000)
        self.proj_size = arguments.whole("proj_size", proj_size, 0, hidden_size - 1)
        if isinstance(dropout, bool):
            raise TypeError(
                f"dropout must be a probability, not {dropout}. Unlike nn.LSTM, BulbRNN takes "
                "bias only by keyword, so pass the arguments after num_layers by keyword."
            )
        self.dropout = arguments.real("dropout", dropout, 0, 1)
        self.batch_first, self.bidirectional, self.bias = batch_first, bidirectional, bias
        self._directions, self._output_size = 2 if bidirectional else 1, proj_size or hidden_size

        inner = self._directions * self._output_size if bidirectional or proj_size else None
        self.blocks = nn.ModuleList(
            Block(inner if layer else input_size, hidden_size, proj_size, bias, max_period)
            for layer in range(num_layers)
            for _ in range(self._directions)
        )
        for block in self.blocks:
            cast(Block, block).raise_thresholds()
        self.to(device=device, dtype=dtype)

    def forward(
        self, input: Tensor | PackedSequence, hx: Hidden | None = None
    ) -> tuple[Tensor | PackedSequence, Hidden]:
        """Run a batch, a ``PackedSequence``, or one (time, features) sequence.

        Args:
            input: (time, batch, input_size), or with `batch_first` (batch, time, input_size).
            hx: The ``(h_n, c_n)`` of an earlier call, to go on from there. A pair of an LSTM's
                shapes also works: its h starts the nodes M1 and M2, and its c starts G1 and G2.
                None starts from rest, as zeros do.

        Returns:
            ``output, (h_n, c_n)``. The first two are shaped as an LSTM's are, and ``h_n`` holds
            each layer's last output. ``c_n`` holds the whole state, x and x' of every node, so it
            is six times as wide as an LSTM's.
        """
        if isinstance(input, PackedSequence):
            self._check_input(input.data, (2,))
            x, lengths = pad_packed_sequence(input, batch_first=True)
            output, hx = self._run(x, hx, lengths.to(x.device))
            return _packed_like(input, output, lengths), hx
        self._check_input(input, (2, 3))
        if input.ndim == 2:
            hx = None if hx is None else self._checked(hx, ())
            output, (h, c) = self._run(input[None], hx and (hx[0][:, None], hx[1][:, None]), None)
            return output[0], (h[:, 0], c[:, 0])
        if self.batch_first:
            return self._run(input, hx, None)
        output, hx = self._run(input.transpose(0, 1).contiguous(), hx, None)
        return output.transpose(0, 1).contiguous(), hx

    def _run(self, x: Tensor, hx: Hidden | None, lengths: Tensor | None) -> tuple[Tensor, Hidden]:
        if x.shape[1] == 0:
            raise ValueError("The input has no frames. A sequence needs at least one.")
        hx = None if hx is None else self._checked(hx, x.shape[:1])
        h_n, c_n = [], []
        for layer in range(self.num_layers):
            if layer and self.dropout:
                x = functional.dropout(x, self.dropout, self.training)
            outputs = []
            for backwards in range(self._directions):
                row = layer * self._directions + backwards
                start = None if hx is None else self._state(hx[0][row], hx[1][row])
                y, state = self.blocks[row](
                    _reversed(x, lengths) if backwards else x, start, lengths
                )
                h_n.append(_last_frames(y, lengths))
                c_n.append(torch.cat([state.x, state.v], 1))
                outputs.append(_reversed(y, lengths) if backwards else y)
            x = torch.cat(outputs, 2) if self.bidirectional else outputs[0]
        return x.contiguous(), (torch.stack(h_n), torch.stack(c_n))

    @property
    def _bulb(self) -> Bulb:
        return cast(Bulb, self.blocks[0].bulb)

    @property
    def _state_size(self) -> int:
        return 2 * len(self._bulb.wiring.nodes) * self._bulb.channels

    def _state(self, h: Tensor, c: Tensor) -> State:
        """A bulb's state from one row of h and c."""
        if c.shape[1] != self._state_size:
            pair = 2 * self._bulb.channels  # M1 and M2 come first in a state, and then G1 and G2.
            h = functional.pad(h, (0, pair - h.shape[1]))
            c = functional.pad(torch.cat([h, c], 1), (0, self._state_size - pair - c.shape[1]))
        x, v = c.chunk(2, 1)
        zeros = c.new_zeros(c.shape[0], dtype=torch.int64)
        return State(x, v, zeros, zeros)

    def _check_input(self, x: Tensor, dimensions: tuple[int, ...]) -> None:
        arguments.real_tensor(x)
        if x.ndim not in dimensions or x.shape[-1] != self.input_size:
            axes = "batch, time" if self.batch_first else "time, batch"
            raise ValueError(
                f"The input must have shape ({axes}, {self.input_size}), or (time, "
                f"{self.input_size}) for one sequence, not {tuple(x.shape)}."
            )
        dtype = self._bulb.log_scale.dtype
        if x.dtype != dtype and not torch.is_autocast_enabled(x.device.type):
            raise TypeError(f"The input is {x.dtype} and the layer {dtype}. Use input.to({dtype}).")

    def _checked(self, hx: Hidden, batch: tuple[int, ...]) -> Hidden:
        rows = len(self.blocks), *batch
        h_shape, c_shape = (*rows, self._output_size), (*rows, self._state_size)
        if not isinstance(hx, (tuple, list)) or len(hx) != 2:
            raise TypeError("hx must be a pair (h, c), as the (h_n, c_n) of an earlier call is.")
        h, c = hx
        if h.shape != h_shape or c.shape not in (c_shape, (*rows, self.hidden_size)):
            raise ValueError(
                f"hx must have the shapes {h_shape} and {c_shape}, or an LSTM's, not "
                f"{tuple(h.shape)} and {tuple(c.shape)}. The batch is their second axis."
            )
        return h, c

    def reset_parameters(self) -> None:
        """Initialise every parameter afresh."""
        for block in self.blocks:
            cast(Block, block).reset_parameters()

    def flatten_parameters(self) -> None:
        """Do nothing. Programs that were written for ``nn.LSTM`` call this."""

    def extra_repr(self) -> str:
        options = ("num_layers", "batch_first", "dropout", "bidirectional")
        chosen = "".join(f", {name}={getattr(self, name)}" for name in options)
        return f"{self.input_size}, {self.hidden_size}{chosen}"


def _last_frames(x: Tensor, lengths: Tensor | None) -> Tensor:
    """Each sample's own last frame."""
    return x.select(1, -1) if lengths is None else x[torch.arange(len(x)), lengths - 1]


def _reversed(x: Tensor, lengths: Tensor | None) -> Tensor:
    """Each sample's own frames in reverse order. The padding stays at the end."""
    if lengths is None:
        return x.flip(1)
    frames = (lengths[:, None] - 1 - torch.arange(x.shape[1], device=x.device)) % x.shape[1]
    return x.gather(1, frames[:, :, None].expand_as(x))


def _packed_like(packed: PackedSequence, x: Tensor, lengths: Tensor) -> PackedSequence:
    """A padded batch, packed in the same order as another."""
    if (order := packed.sorted_indices) is not None:
        x, lengths = x[order], lengths[order.cpu()]
    return packed._replace(data=pack_padded_sequence(x, lengths, batch_first=True).data)
