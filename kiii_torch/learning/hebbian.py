"""Hebbian learning and habituation, after Eq. 3 to 7 of Obayashi et al. (2016)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self

import torch
from torch import Tensor, distributed

from kiii_torch import arguments
from kiii_torch.features import SegmentSD, summarise
from kiii_torch.learning import checks
from kiii_torch.networks import KSet

_ROUNDING = 1e-5  # A weight counts as strengthened if it is this far above the untrained one.


class Report(NamedTuple):
    """What a call of `Hebbian.fit` or `Hebbian.update` did.

    Attributes:
        epochs: How many passes it made over the patterns.
        converged: Whether the last pass left the weights as they were.
        strengthened: How often growth applied, counted by pair of channels and update.
        habituated: How often habituation applied, counted likewise.
    """

    epochs: int
    converged: bool
    strengthened: int
    habituated: int


@dataclass(frozen=True, kw_only=True)
class Hebbian:
    """Strengthen the lateral weights between channels that are active together; weaken the rest.

    A channel is active if its amplitude, as `SegmentSD` measures it, is above ``1 + bias`` times
    the mean over all channels. The channels that a pattern activates then excite each other, and
    are called an assembly. `fit` presents patterns itself, and `update` learns from a recording.

    Args:
        growth: The factor for the weight between two active channels (h_Heb in the paper).
        habituation: The factor for the other weights (h_hab).
        bias: How far above the mean amplitude an active channel is, as a share of that mean (K).
        mode: How `fit` updates. "single" updates after each pattern. "batch" updates once an
            epoch, and a weight grows if any pattern activates both of its channels.
        floor: Habituation stops at this multiple of the untrained weight.
        ceiling: Growth stops at this multiple of the untrained weight.
        tolerance: `fit` stops when an epoch moves no weight by more than this multiple of the
            untrained weight.
        duration: How long `fit` presents each pattern, in ms.
        segments: The number of segments of `SegmentSD` (S).
        sync: In a ``torch.distributed`` job, learn from the patterns of all ranks, as one process
            would from their concatenation. Every rank must then make the call.
        retain: Keep earlier assemblies while new ones are learned. A weight above the untrained
            one then never habituates, and a weight below it grows from the untrained one. False
            is the paper's rule, in which each new pattern weakens the earlier ones.

    Example:
        >>> net = KIII(16, plastic=True)
        >>> odours = torch.full((2, 16), -0.3)
        >>> odours[0, :3] = odours[1, 8:11] = 0.7
        >>> for odour in odours:
        ...     report = Hebbian().fit(net, odour[None])
        >>> net.lateral[[0, 8, 0], [1, 9, 8]] / net.uniform_lateral
        tensor([2.0000, 2.0000, 0.2231])
    """

    growth: float = 1.2
    habituation: float = 0.8607
    bias: float = 0.4
    mode: Literal["batch", "single"] = "batch"
    floor: float = 0.1
    ceiling: float = 2.0
    tolerance: float = 1e-4
    duration: float = 300.0
    segments: int = 5
    sync: bool = True
    retain: bool = True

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

    @classmethod
    def paper(cls, **changes: Any) -> Self:
        """The rule and the constants of Obayashi et al. (2016). The two bounds are ours.

        Args:
            **changes: Any arguments of `Hebbian`, to replace growth=1.035, bias=0.2,
                mode="single", floor=0.5, ceiling=2.5 and retain=False.
        """
        rule = cls(growth=1.035, bias=0.2, mode="single", floor=0.5, ceiling=2.5, retain=False)
        return replace(rule, **changes)

    @torch.no_grad()
    def fit(self, net: KSet, patterns: Tensor, epochs: int = 5, *, strict: bool = True) -> Report:
        """Present each pattern from the zero state, and change ``net.lateral`` in place.

        If an error or Ctrl-C ends it early, the weights are as they were before the call.

        Args:
            net: A K-set that was built with ``plastic=True``.
            patterns: (batch, channels). For a KIII with the paper's parameters, give a minority of
                the channels about 0.7 and the rest about -0.3. With `KIIIParams.eeg`, give 1 and 0.
            epochs: The most passes over the patterns.
            strict: Raise an error if no pattern makes two of its own channels active, so that the
                rule only weakens weights or joins the wrong channels. That is normal for a step of
                a longer training, so it is allowed if some input is above zero and either the
                network has learned before or `epochs` is 1.
        """
        checks.check_network(net)
        arguments.whole("epochs", epochs, least=0)
        original = net.lateral.clone()
        try:
            return self._fit(net, patterns, epochs, strict)
        except BaseException:
            net.lateral.copy_(original)
            raise

    @torch.no_grad()
    def update(self, net: KSet, traces: Tensor, reinforced: bool | Tensor = True) -> Report:
        """Change ``net.lateral`` once, from activity that was recorded while the network ran.

        It runs no network, so a simulation can go on from its state. A reinforced sniff has the
        effect of one epoch of `fit`. An unreinforced one strengthens nothing, and habituates only
        the weights to and from its active channels.

        Args:
            net: A K-set that was built with ``plastic=True``.
            traces: (batch, time, channels): the network's output during one sniff in each row.
            reinforced: Whether the sniffs were rewarded or punished: one bool, or a (batch,) tensor
                of them.

        Example:
            >>> net = KIII(16, KIIIParams.eeg(), plastic=True, noise=Noise(seed=0))
            >>> _, state = net(torch.zeros(1, 500, 16))
            >>> sniff = (torch.arange(16) < 3).float().expand(1, 200, 16)
            >>> m1, state = net(sniff, state)
            >>> Hebbian().update(net, m1, reinforced=True).strengthened
            3
        """
        checks.check_network(net)
        amplitudes = SegmentSD(self.segments)(traces)
        checks.check_amplitudes(net, amplitudes)
        signal = checks.reinforcement(reinforced, amplitudes)
        before = net.lateral.clone()
        counts = self._apply(net, self._active(amplitudes), signal)
        return Report(1, self._unchanged(net, before), *counts)

    def _fit(self, net: KSet, patterns: Tensor, epochs: int, strict: bool) -> Report:
        strengthened = habituated = epoch = 0
        converged = False
        batches, one_step = self._batches(patterns), epochs == 1 or not checks.is_untrained(net)
        outcome = net.lateral.new_zeros(3)
        while epoch < epochs and not converged:
            before = net.lateral.clone()
            for batch in batches:
                amplitudes = summarise(net, batch, SegmentSD(self.segments), self.duration)
                active = self._active(amplitudes)
                grown, weakened = self._apply(net, active, active.new_ones(len(active)))
                strengthened, habituated = strengthened + grown, habituated + weakened
                outcome += checks.outcome(batch, active)
            converged = self._unchanged(net, before)
            epoch += 1
        presented, excited, formed = self._sum_over_ranks(outcome).bool().tolist()
        if strict and presented and not formed and not (one_step and excited):
            raise ValueError(checks.no_assembly_message(self.bias, excited))
        return Report(epoch, converged, strengthened, habituated)

    def _active(self, amplitudes: Tensor) -> Tensor:
        return amplitudes > (1 + self.bias) * amplitudes.mean(1, keepdim=True)

    def _apply(self, net: KSet, active: Tensor, reinforced: Tensor) -> tuple[int, int]:
        """Update the weights once. Return how many pairs of channels grew, and how many habituated.

        `active` is (batch, channels) and `reinforced` is (batch,), both of bools.
        """
        members = (active & reinforced[:, None]).float()
        grows = self._sum_over_ranks((members.T @ members).float()) > 0
        exposed = self._sum_over_ranks((active | reinforced[:, None]).sum(0)) > 0
        habituates = (exposed[:, None] | exposed) & ~grows

        size, untrained = net.lateral.abs(), abs(net.uniform_lateral)
        if self.retain:
            habituates &= size <= untrained * (1 + _ROUNDING)
        start = size.clamp(min=untrained) if self.retain else size
        # A weight that an optimiser took past a bound is not pulled back to it.
        larger = (start * self.growth).clamp(max=self.ceiling * untrained).maximum(size)
        smaller = (size * self.habituation).clamp(min=self.floor * untrained).minimum(size)
        size = torch.where(grows.fill_diagonal_(False), larger, smaller.where(habituates, size))
        sign = net.lateral.where(net.lateral != 0, net.uniform_lateral)
        net.lateral.copy_(size.copysign(sign))
        return int(grows.triu(1).sum()), int(habituates.triu(1).sum())

    def _unchanged(self, net: KSet, before: Tensor) -> bool:
        return bool((net.lateral - before).abs().max() <= self.tolerance * abs(net.uniform_lateral))

    @property
    def _distributed(self) -> bool:
        return self.sync and distributed.is_available() and distributed.is_initialized()

    def _sum_over_ranks(self, counts: Tensor) -> Tensor:
        if self._distributed:
            distributed.all_reduce(counts)
        return counts

    def _batches(self, patterns: Tensor) -> Sequence[Tensor]:
        """This rank's patterns for each update. It has none where the pattern is another rank's."""
        # Anything but a table of patterns goes to the network whole, which names the mistake.
        if self.mode == "batch" or not isinstance(patterns, Tensor) or patterns.ndim != 2:
            return [patterns]
        own = list(patterns[:, None])
        if not self._distributed:
            return own
        rank = distributed.get_rank()
        counts = patterns.new_zeros(distributed.get_world_size(), dtype=torch.int64)
        counts[rank] = len(own)
        distributed.all_reduce(counts)
        none = [patterns[:0]]
        return none * int(counts[:rank].sum()) + own + none * int(counts[rank + 1 :].sum())
