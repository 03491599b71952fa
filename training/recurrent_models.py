"""The models that recurrent.py compares. Each is called as an LSTM with batch_first=True is."""

import math
from dataclasses import replace

import torch
from torch import nn

from kiii_torch import Bulb, BulbRNN, Link, Node, Wiring
from kiii_torch.recurrent import Block
from kiii_torch.wiring import BULB_WIRING, KIII_WIRING, KIIIParams

KII_NODES = ("M1", "M2", "G1", "G2")


class Gated(nn.Module):
    """An LSTM or a GRU, with or without the chrono initialisation (Tallec and Ollivier 2018)."""

    def __init__(self, kind, inputs, width, layers, frames, chrono):
        super().__init__()
        self.rnn = getattr(nn, kind)(inputs, width, layers, batch_first=True)
        for layer in range(layers if chrono else 0):
            bias, other = (getattr(self.rnn, f"bias_{side}_l{layer}").data for side in ("ih", "hh"))
            other.zero_()
            bias[width : 2 * width] = torch.empty(width).uniform_(1, frames - 1).log()
            if kind == "LSTM":
                bias[:width] = -bias[width : 2 * width]

    def forward(self, x, state=None, lengths=None):
        return self.rnn(x)


class S4D(nn.Module):
    """A diagonal state space in each channel, as S4D-Lin (Gu et al. 2022), applied by FFT."""

    def __init__(self, channels, modes=8):
        super().__init__()
        self.log_step = nn.Parameter(torch.empty(channels, 1).uniform_(-3, -1) * math.log(10))
        self.log_decay = nn.Parameter(torch.full((channels, modes), math.log(0.5)))
        self.frequency = nn.Parameter(math.pi * torch.arange(modes).repeat(channels, 1))
        self.output = nn.Parameter(torch.randn(channels, modes, 2) / math.sqrt(2))
        self.skip = nn.Parameter(torch.randn(channels))

    def forward(self, x, state=None, lengths=None):
        frames = x.shape[1]
        poles = torch.complex(-self.log_decay.exp(), self.frequency)
        steps = poles * self.log_step.exp()
        weights = torch.view_as_complex(self.output) * steps.expm1() / poles  # Zero-order hold
        powers = (steps[:, :, None] * torch.arange(frames, device=x.device)).exp()
        kernel = 2 * torch.einsum("cm,cmt->ct", weights, powers).real
        spectrum = torch.fft.rfft(x.mT, 2 * frames) * torch.fft.rfft(kernel, 2 * frames)
        return torch.fft.irfft(spectrum)[:, :, :frames].mT + self.skip * x, None


class NoNetwork(nn.Module):
    """The identity, which stands in for the bulb when the network is bypassed."""

    def forward(self, x, state=None, lengths=None):
        return x, None


class InBlocks(nn.Module):
    """The blocks of a BulbRNN, with `core(channels)` in the place of each bulb."""

    def __init__(self, core, inputs, width, layers):
        super().__init__()
        self.blocks = nn.ModuleList(Block(None if i else inputs, width) for i in range(layers))
        for block in self.blocks:
            block.bulb = core(block.bulb.channels)
            if isinstance(block.bulb, Bulb):
                block.raise_thresholds()

    def forward(self, x):
        for block in self.blocks:
            x, _ = block(x, None, None)
        return x, None


def without(*names):
    """A bulb that lacks some nodes."""
    nodes = [node for node in BULB_WIRING.nodes if node.name not in names]
    links = [link for link in BULB_WIRING.links if not {link.source, link.target} & {*names}]
    return lambda channels: Bulb(channels, wiring=Wiring(nodes, links, "Y"))


def linear_kii(channels):
    """A bulb whose KIIs send x in place of Q(x)."""
    nodes = [
        replace(node, q=None) if node.name in KII_NODES else node for node in BULB_WIRING.nodes
    ]
    return Bulb(channels, wiring=replace(BULB_WIRING, nodes=nodes))


def with_laterals(channels):
    """A bulb with the KIII's lateral links, whose trained weights start at 0.1 and -0.1."""
    links = [Link("M1", "M1", "w_mml", "lateral"), Link("G1", "G1", "w_ggl", "lateral")]
    wiring = replace(BULB_WIRING, links=[*BULB_WIRING.links, *links])
    weights = {"w_mml": 0.1, "w_ggl": -0.1}
    return Bulb(channels, wiring=wiring, params=weights, trainable=tuple(weights))


def with_central_loops(channels):
    """A bulb with the KIII's central nodes. Their trained feedback starts at a tenth of Table I."""
    central = [node for node in KIII_WIRING.nodes if node.central]
    names = {node.name for node in central}
    nodes = [n if n.delay else Node(n.name, n.q, True, ("a_c", "b_c")) for n in central]
    links = [
        link
        for link in KIII_WIRING.links
        if {link.source, link.target} & names and link.source != "noise"
    ]
    wiring = Wiring([*BULB_WIRING.nodes, *nodes], [*BULB_WIRING.links, *links], "Y")
    table = vars(KIIIParams()) | {"a_c": KIIIParams.a, "b_c": KIIIParams.b}
    params = {name: table[name] for name in wiring.parameters if name not in BULB_WIRING.parameters}
    feedback = {link.weight: params[link.weight] / 10 for link in links if link.target not in names}
    return Bulb(channels, wiring=wiring, params=params | feedback, trainable=tuple(feedback))


CORES = {
    "S4D": S4D,
    "no network": lambda channels: NoNetwork(),
    "K0": without("M2", "G1", "G2"),
    "linear Q": linear_kii,
    "without P": without("P"),
    "with laterals": with_laterals,
    "with central loops": with_central_loops,
}


def build(model, inputs, width, layers, frames, chrono):
    """The model called "BulbRNN", "LSTM", "GRU", "LSTM in block", "GRU in block" or as in CORES."""
    if model == "BulbRNN":
        return BulbRNN(inputs, width, layers, batch_first=True)
    if model in CORES:
        return InBlocks(CORES[model], inputs, width, layers)
    kind = model.removesuffix(" in block")
    if kind == model:
        return Gated(kind, inputs, width, layers, frames, chrono)
    return InBlocks(lambda n: Gated(kind, n, n, 1, frames, chrono), inputs, width, layers)
