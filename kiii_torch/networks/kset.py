"""Any K-set as a recurrent layer."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn

from kiii_torch import arguments, backends, torch_private
from kiii_torch.backends.system import Run, System
from kiii_torch.networks.coupling import Coupling, couplings
from kiii_torch.networks.inputs import check_input, checked_lengths, checked_state
from kiii_torch.networks.noise import Noise
from kiii_torch.networks.parameters import Parameters, names
from kiii_torch.networks.state import State
from kiii_torch.wiring import Wiring

MAX_CHANNELS, MAX_PLASTIC_CHANNELS, MAX_SUBSTEPS = 1_000_000, 20_000, 1_000_000

_FIXED = ("wiring", "channels", "params", "dt", "max_step", "plastic", "trainable", "per_channel")


class KSet(Parameters):
    """A network of second-order nodes, wired as `wiring` says. Time is in ms.

    Each parameter is a tensor attribute of the same name, and is in the ``state_dict``.

    Args:
        wiring: The nodes and links.
        channels: The number of input channels, up to 1,000,000, or 20,000 with `plastic`.
        params: A value for each of the wiring's parameters.
        dt: How long each frame of the input is held, in ms.
        max_step: A frame is integrated in equal steps of at most this many ms.
        method: "rk4", which is the 3/8 rule, or "leapfrog", which is of second order and a quarter
            of the work. The torchdiffeq back end has more.
        noise: A `Noise` to add to the input. Without one the network is deterministic.
        plastic: Give the wiring's plastic link a dense matrix, ``lateral``, whose entry [i, j] is
            the weight from channel j to channel i. Otherwise the cost is linear in `channels`.
        trainable: The parameters, "lateral" among them, that become ``nn.Parameter``s.
        per_channel: The parameters that have a value for each channel, as (channels,) tensors. A
            weight belongs to the channel that receives. A central node takes their mean.
        coupling: A (channels, channels) matrix, dense or sparse, for each of some lateral weights.
            The links with that weight then send ``weight * matrix @ source``, in place of the mean
            over the other channels. `lattice` makes the matrix of a sheet. To train a matrix, add
            a name such as "coupling.w_mml" to `trainable`, or pass an ``nn.Parameter``.
        backend: "torchdiffeq", "numba", "triton", or "auto" for the fastest that fits each call.

    Example:
        >>> wiring = Wiring([Node("X")], [Link("X", "R", "k")], output="X")
        >>> net = KSet(wiring, 3, {"a": 0.22, "b": 0.72, "q": 5.0, "k": 2.0})
        >>> trace, state = net(torch.ones(1, 100, 3))
        >>> trace.shape, round(trace[0, -1, 0].item(), 3)  # X settles at k times its input.
        (torch.Size([1, 100, 3]), 2.0)
    """

    def __init__(
        self,
        wiring: Wiring,
        channels: int,
        params: Mapping[str, float],
        *,
        dt: float = 1.0,
        max_step: float = 0.5,
        method: str = "rk4",
        noise: Noise | None = None,
        plastic: bool = False,
        trainable: Iterable[str] = (),
        per_channel: Iterable[str] = (),
        coupling: Mapping[str, Any] | None = None,
        backend: str = "auto",
    ) -> None:
        limit = MAX_PLASTIC_CHANNELS if plastic else MAX_CHANNELS
        channels = arguments.whole("channels", channels, 1, limit)
        dt, max_step = arguments.positive("dt", dt), arguments.positive("max_step", max_step)
        ratio = arguments.real("dt / max_step", dt / max_step, 0, MAX_SUBSTEPS)
        substeps = math.ceil(ratio * (1 - 1e-9))  # In floats, 1.1 / 0.1 is more than 11.
        backends.check_choice(backend, method)
        if noise is not None and not isinstance(noise, Noise):
            raise TypeError(f"noise must be None or a Noise, such as Noise(seed=0), not {noise!r}.")
        if plastic and wiring.plastic is None:
            raise ValueError("plastic=True needs a wiring with a link of kind 'plastic'.")

        varied = names(per_channel, "per_channel")
        if "lateral" in varied:
            raise ValueError("'lateral' has a weight for each pair of channels already.")

        trained = names(trainable)
        matrices = couplings({} if coupling is None else coupling, wiring, channels, trained)
        if plastic and wiring.plastic and wiring.plastic.weight in matrices:
            raise ValueError(
                f"{wiring.plastic.weight} cannot be both plastic and in coupling. To learn from "
                "a matrix of your own, use plastic=True and net.lateral.copy_(matrix)."
            )

        sizes = tuple((name, matrix.sparse_entries) for name, matrix in matrices.items())
        system = System(wiring, channels, bool(plastic), dt / substeps, substeps, varied, sizes)
        super().__init__(system, params, [n for n in trained if not n.startswith("coupling.")])
        self.coupling = cast(dict[str, Coupling], nn.ModuleDict(matrices) if matrices else {})
        self.method, self.noise, self.backend = method, noise, backend
        self._dt, self._encoded, self._output = dt, system.encode(), wiring.output
        self._widths = {name: len(span) for name, span in system.columns.items()}
        self._nodes, self._max_step = system.nodes, max_step

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FIXED or (name == "coupling" and hasattr(self, name)):
            raise AttributeError(
                f"{name} is fixed when a network is built. Build another with the {name} that you "
                "want, and give it this one's state_dict."
            )
        super().__setattr__(name, value)

    @property
    def channels(self) -> int:
        """The number of input channels."""
        return self.system.channels

    @property
    def dt(self) -> float:
        """The length of a frame, in ms."""
        return self._dt

    @property
    def max_step(self) -> float:
        """The longest step that the integrator may take, in ms."""
        return self._max_step

    @property
    def plastic(self) -> bool:
        """Whether the network has the dense matrix ``lateral``."""
        return self.system.plastic

    @property
    def wiring(self) -> Wiring:
        """The nodes and links."""
        return self.system.wiring

    @property
    def columns(self) -> dict[str, slice]:
        """Where each node lies in a state: ``state.x[:, net.columns["M1"]]``."""
        return {name: slice(span.start, span.stop) for name, span in self.system.columns.items()}

    def packed_matrices(self, dtype: torch.dtype) -> tuple[Tensor | None, Tensor | None]:
        """The entries of all matrices and the indices of the sparse ones, for a back end."""
        coupled = [self.coupling[name] for name, _ in self.system.coupling]
        entries = [self.dense_lateral()] if self.system.plastic else []
        entries += [matrix.entries for matrix in coupled]
        indices = [matrix.indices for matrix in coupled if matrix.indices is not None]
        return _joined([_as(part, dtype).flatten() for part in entries]), _joined(indices)

    def initial_state(self, batch: int) -> State:
        """The state of `batch` samples in which every node is at zero, with new noise keys."""
        like = getattr(self, self._names[0])
        key = torch.arange(batch, device=like.device)
        if self.noise is not None:
            key = key + self.noise.first_key(like.device)
        x = like.new_zeros((batch, self._nodes))
        return State(x, torch.zeros_like(x), key, torch.zeros_like(key))

    def forward(
        self,
        x: Tensor,
        state: State | None = None,
        *,
        lengths: Tensor | Sequence[int] | None = None,
        record: str | Sequence[str] | None = None,
        stride: int = 1,
    ) -> tuple[Any, State]:
        """Run a sequence. Feeding it in chunks, with the state passed on, gives the same result.

        Args:
            x: (batch, time, channels): the receptor input, each frame held for ``dt`` ms.
            state: The `State` that an earlier call returned, to go on from there. With None, the
                run starts from `initial_state`.
            lengths: Each sample's number of frames. Later frames are ignored and come back as 0,
                and the state that is returned is the one after a sample's own last frame.
            record: A node's name for its trace, or a list of names for a dict of traces.
            stride: Keep every stride-th frame, ``[:, stride - 1 :: stride]``. The count goes on
                from ``state.frame``.

        Returns:
            The output node's x at the end of each frame, as (batch, time, channels), and the final
            state. The trace of a central node is 1 wide.
        """
        check_input(x, self.channels, ("batch", "time", "channels"))
        return self._run(x, x.shape[1], state, lengths, record, stride)

    def present(
        self,
        patterns: Tensor,
        duration: float = 300.0,
        *,
        state: State | None = None,
        record: str | Sequence[str] | None = None,
        stride: int = 1,
    ) -> Any:
        """Hold one input for some time, and return the trace.

        Args:
            patterns: (batch, channels): the receptor input of each sample.
            duration: How long it is held, in ms. This is rounded to whole frames.
            state: The `State` to start from. With None, the run starts from `initial_state`.
            record: A node's name for its trace, or a list of names for a dict of traces.
            stride: Keep every stride-th frame.

        Returns:
            The output node's x at the end of each frame, as (batch, time, channels).
        """
        check_input(patterns, self.channels, ("batch", "channels"))
        if not self.dt / 2 < duration <= self.dt * 1e12:
            raise ValueError(f"duration must be 1 to 1e12 frames of {self.dt} ms, not {duration}.")
        return self._run(
            patterns.unsqueeze(1), round(duration / self.dt), state, None, record, stride
        )[0]

    def _run(
        self,
        x: Tensor,
        frames: int,
        state: State | None,
        lengths: Tensor | Sequence[int] | None,
        record: str | Sequence[str] | None,
        stride: int,
    ) -> tuple[Any, State]:
        batch, values = x.shape[0], self.packed_values()
        if x.device != values.device:
            raise ValueError(
                f"The input is on {x.device} and the network on {values.device}. Use .to()."
            )
        if values.shape[0] != 1 and values.shape[0] != batch:
            raise ValueError(
                f"This sweep has {values.shape[0]} rows, but the batch has {batch}. Match them."
            )
        if isinstance(stride, (bool, float)) or stride < 1:
            raise ValueError(f"stride must be a whole number, at least 1, not {stride!r}.")
        nodes = self._recorded(record)
        resumed = state is not None and stride > 1
        state = self.initial_state(batch) if state is None else checked_state(state, x, self._nodes)
        lengths = None if lengths is None else checked_lengths(lengths, x)

        dtype = torch.promote_types(x.dtype, values.dtype)
        inputs = _as(x, dtype)
        if self.noise is not None:
            inputs = self.noise.added_to(inputs, state, frames)
        start = torch.stack([_as(state.x, dtype), _as(state.v, dtype)], 1)
        entries, indices = self.packed_matrices(dtype)
        phases = state.frame % stride if resumed else None
        settings = self._encoded, self.method, "\n".join(nodes), frames, stride
        run = Run(inputs, start, _as(values, dtype), entries, indices, lengths, phases, *settings)
        trace, final = backends.integrate(run, self.backend)

        elapsed = frames if lengths is None else lengths
        if resumed and frames % stride:
            trace = _without_spare_frame(trace, state.frame, elapsed, frames, stride)
        state = State(final.select(1, 0), final.select(1, 1), state.key, state.frame + elapsed)
        if record is None or isinstance(record, str):
            return trace, state
        return dict(zip(nodes, trace.split([self._widths[name] for name in nodes], 2))), state

    def _recorded(self, record: str | Sequence[str] | None) -> list[str]:
        if record is None:
            return [self._output]
        nodes = [record] if isinstance(record, str) else list(record)
        if not nodes or any(name not in self._widths for name in nodes):
            raise ValueError(f"record must name some of {', '.join(self._widths)}, not {record!r}.")
        return nodes

    def extra_repr(self) -> str:
        options = {n: getattr(self, n) for n in ("noise", "plastic", "trainable", "per_channel")}
        chosen = "".join(f", {name}={value}" for name, value in options.items() if value)
        return f"{self.channels}, dt={self.dt}, method={self.method!r}{chosen}"


def _as(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """``tensor.to(dtype)``, which takes a microsecond even when it has nothing to do."""
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


def _joined(parts: list[Tensor]) -> Tensor | None:
    """Tensors joined along their last axis, without a copy if there is only one."""
    return torch.cat(parts, -1) if len(parts) > 1 else parts[0] if parts else None


def _without_spare_frame(
    trace: Tensor, start: Tensor, elapsed: Tensor | int, frames: int, stride: int
) -> Tensor:
    """Drop the last frame of a resumed trace, unless the stride reached it in this call.

    A sample that has ended stops counting, so the frames of the oldest sample count as well.
    """
    counts = torch.where(start == start.max(), frames, elapsed) if len(start) else frames
    reached = (start % stride + counts >= trace.shape[1] * stride).any()
    length = trace.shape[1] - 1 + cast(int, reached.long().item())
    torch_private.assume(length >= 0)
    torch_private.assume(length <= trace.shape[1])
    return trace.narrow(1, 0, length)
