"""Hebbian learning and habituation: Eq. 3 to 7 of Obayashi et al. (2016)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor, distributed

from kiii_torch import arguments
from kiii_torch.features import SegmentSD, summarise
from kiii_torch.networks import KSet


class Report(NamedTuple):
    """What a call of `Hebbian.fit` did.

    Attributes:
        epochs: How many passes it made over the patterns.
        converged: Whether it stopped because the last pass left the weights as they were.
        strengthened: How often Eq. 6 fired, counted by pair of channels and update.
        habituated: How often Eq. 7 did.
    """

    epochs: int
    converged: bool
    strengthened: int
    habituated: int


class _Response(NamedTuple):
    """How a network answered the patterns of one update."""

    together: Tensor  # (channels, channels): whether some pattern made both channels active
    excited: bool  # Whether any input was above zero
    formed: bool  # Whether a pattern activated two channels that had more than its mean input


@dataclass(frozen=True, kw_only=True)
class Hebbian:
    """Strengthen the lateral weights between channels that are active together; weaken the rest.

    A channel is active if its segment SD is above ``1 + bias`` times the mean over all channels.

    Args:
        growth: h_Heb, the factor for a pair of active channels (Eq. 6).
        habituation: h_hab, the factor for every other pair (Eq. 7).
        bias: K.
        mode: "single" updates after each pattern, as the paper does. "batch" updates once an epoch,
            and a pair grows if any pattern activates both of its channels.
        floor: Habituation stops at this multiple of the untrained weight.
        ceiling: Growth stops at this multiple of it.
        tolerance: Learning stops when an epoch moves no weight by more than this multiple of it.
        duration: How long each pattern is held, in ms.
        segments: S, the number of segments of the SD.
        sync: In a ``torch.distributed`` job, learn from the patterns of all ranks, as one process
            would from their concatenation. Every rank must then make the call.
    """

    growth: float = 1.2
    habituation: float = 0.8607
    bias: float = 0.4
    mode: Literal["batch", "single"] = "batch"
    floor: float = 0.5
    ceiling: float = 2.5
    tolerance: float = 1e-4
    duration: float = 300.0
    segments: int = 5
    sync: bool = True

    def __post_init__(self) -> None:
        arguments.real("growth", self.growth, least=1)
        arguments.real("habituation", arguments.positive("habituation", self.habituation), 0, 1)
        arguments.real("bias", self.bias, least=-1)
        arguments.real("floor", self.floor, 0, 1)
        arguments.real("ceiling", self.ceiling, least=1)
        arguments.real("tolerance", self.tolerance, least=0)
        arguments.positive("duration", self.duration)
        arguments.whole("segments", self.segments)
        if self.mode not in ("batch", "single"):
            raise ValueError(f"mode must be 'batch' or 'single', not {self.mode!r}.")

    @torch.no_grad()
    def fit(self, net: KSet, patterns: Tensor, epochs: int = 5, *, strict: bool = True) -> Report:
        """Learn ``net.lateral`` in place from (batch, channels) patterns, for at most `epochs`.

        If an error or Ctrl-C ends it early, the weights are as they were before the call.

        Args:
            net: A K-set that was built with ``plastic=True``.
            patterns: For a KIII, about 0.7 on a minority of the channels and -0.3 on the rest.
            epochs: The most passes over the patterns.
            strict: Raise an error if no pattern makes two of its own channels active, so that the
                rule only weakens weights or joins the wrong channels. That is normal for a step of
                a longer training, so it is allowed if some input is above zero and either the
                network has learned before or `epochs` is 1.
        """
        if not isinstance(net, KSet):
            raise TypeError(
                f"Hebbian learning needs the network itself, not a {type(net).__name__}. That of "
                "a KIIIFeatures is its .net, and that of a DistributedDataParallel its .module."
            )
        if not net.system.plastic:
            raise ValueError("Hebbian learning needs a network built with plastic=True.")
        arguments.whole("epochs", epochs, least=0)
        _check_weights(net)
        original = net.lateral.clone()
        try:
            return self._learn(net, patterns, epochs, strict)
        except BaseException:
            net.lateral.copy_(original)
            raise

    def _learn(self, net: KSet, patterns: Tensor, epochs: int, strict: bool) -> Report:
        pairs = net.channels * (net.channels - 1) // 2
        strengthened = updates = epoch = 0
        converged = False
        batches, one_step = self._batches(patterns), epochs == 1 or not _is_uniform(net)
        excited = formed = False
        while epoch < epochs and not converged:
            before = net.lateral.clone()
            for batch in batches:
                if response := self._response(net, batch):
                    self._update(net, response.together)
                    strengthened += int(response.together.triu(1).sum())
                    updates += 1
                    excited, formed = excited or response.excited, formed or response.formed
            change = (net.lateral - before).abs().max()
            converged = bool(change <= self.tolerance * abs(net.uniform_lateral))
            epoch += 1
        if strict and updates and not formed and not (one_step and excited):
            raise ValueError(self._no_assembly(excited))
        return Report(epoch, converged, strengthened, updates * pairs - strengthened)

    @property
    def _shared(self) -> bool:
        return self.sync and distributed.is_available() and distributed.is_initialized()

    def _batches(self, patterns: Tensor) -> Sequence[Tensor]:
        """This rank's patterns for each update. It has none where the pattern is another rank's."""
        # Anything but a table of patterns goes to the network whole, which names the mistake.
        if self.mode == "batch" or not isinstance(patterns, Tensor) or patterns.ndim != 2:
            return [patterns]
        own = list(patterns[:, None])
        if not self._shared:
            return own
        rank = distributed.get_rank()
        counts = patterns.new_zeros(distributed.get_world_size(), dtype=torch.int64)
        counts[rank] = len(own)
        distributed.all_reduce(counts)
        none = [patterns[:0]]
        return none * int(counts[:rank].sum()) + own + none * int(counts[rank + 1 :].sum())

    def _response(self, net: KSet, patterns: Tensor) -> _Response | None:
        """The response to the patterns of every rank, or None if there is no pattern."""
        activity = summarise(net, patterns, SegmentSD(self.segments), self.duration)
        active = (activity > (1 + self.bias) * activity.mean(1, keepdim=True)).float()
        driven = patterns > patterns.float().mean(1, keepdim=True)
        assemblies = (active * driven).sum(1) > 1
        counts = (active.T @ active).float()
        totals = active.new_tensor([len(active), (patterns > 0).any(), assemblies.any()])
        if self._shared:
            distributed.all_reduce(counts)
            distributed.all_reduce(totals)
        seen, excited, formed = totals.bool().tolist()
        return _Response(counts > 0, excited, formed) if seen else None

    def _no_assembly(self, excited: bool) -> str:
        """Why nothing was learned, and what to do about it."""
        cause = (
            f"the response of no two of a pattern's channels exceeded {1 + self.bias:g} times the "
            "mean. Lower bias, or give"
            if excited
            else "no input is above 0. In the damped input range, -1 to 0, a pattern's channels "
            "respond less than the others. Give"
        )
        return (
            f"No pattern formed an assembly: {cause} a minority of the channels about 0.7, and the "
            "rest about -0.3. To apply the rule anyway, pass strict=False."
        )

    def _update(self, net: KSet, together: Tensor) -> None:
        """Eq. 6 and 7. A weight that an optimiser took past a bound is never pulled back to it."""
        size, unit = net.lateral.abs(), abs(net.uniform_lateral)
        grown = (size * self.growth).clamp(max=self.ceiling * unit).maximum(size)
        shrunk = (size * self.habituation).clamp(min=self.floor * unit).minimum(size)
        net.lateral.copy_(torch.where(together, grown, shrunk).copysign(net.lateral))


def _is_uniform(net: KSet) -> bool:
    """Whether all lateral weights are equal, so that they hold no pattern."""
    diagonal = torch.eye(net.channels, dtype=torch.bool, device=net.lateral.device)
    return bool(((net.lateral == net.lateral[0, -1]) | diagonal).all())


def _check_weights(net: KSet) -> None:
    """Raise an error if the rule, which only multiplies, could not strengthen any weight."""
    if net.channels > 1 and not (net.uniform_lateral and net.dense_lateral().any()):
        weight = net.system.dense and net.system.dense.weight
        name = weight if isinstance(weight, str) else "plastic weight"
        raise ValueError(
            "Hebbian learning multiplies the lateral weights, up to a multiple of their untrained "
            f"value, so neither can be zero. Build a network with a nonzero {name}, such as 0.01."
        )
