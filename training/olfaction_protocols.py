"""The stimuli and the measurements that the olfaction scripts share.

Random draws come from torch's global generator, which those scripts seed.
"""

import torch
from matplotlib.figure import Figure

from kiii_torch import KIII, Hebbian, KIIIParams, Noise, State, analysis

WARMUP, SNIFF, PAUSE = 500, 200, 300  # ms


def random_subset(allowed, size):
    """A mask of `size` channels in each row, drawn from those that the mask `allowed` marks."""
    ranks = (torch.rand(allowed.shape) + ~allowed).argsort().argsort()
    return ranks < size


def random_odours(count, size, channels):
    """(count, channels) masks with `size` channels each. Odours may overlap."""
    return random_subset(torch.ones(count, channels, dtype=torch.bool), size)


def degrade(odours, missing=0, wrong=0, noise=0.0):
    """Inputs that lack some of each odour's channels, have wrong ones, and have Gaussian noise."""
    channels = (odours & ~random_subset(odours, missing)) | random_subset(~odours, wrong)
    return channels + noise * torch.randn(odours.shape)


def rest(net, duration, state=None, rows=1):
    """M1 and the final state after `duration` ms without input."""
    rows = len(state.x) if state else rows
    return net(torch.zeros(rows, round(duration), net.channels), state)


def sniff(net, patterns, state, duration=SNIFF):
    """M1 and the final state for each of the patterns, which take the rows of `state` in turn."""
    start = pick(state, torch.arange(len(patterns)) % len(state.x))
    return net(patterns.float()[:, None].expand(-1, duration, -1), start)


def pick(state, rows):
    return State(*(field[rows] for field in state))


def similarity(patterns, templates):
    """(patterns, templates): their correlation across the channels."""
    a, b = (x.float() - x.float().mean(1, keepdim=True) for x in (patterns, templates))
    return torch.nn.functional.normalize(a) @ torch.nn.functional.normalize(b).T


def power_law_fit(m1, segment=500):
    """The log-log slope of each row's spectrum from 4 to 100 Hz, and the residuals in dB."""
    spectrum = analysis.spectrum(m1, segment=segment).band(4, 100).mean()
    slope = spectrum.slope(4, 100)
    residuals = 10 * (spectrum.power[..., 0].log10() - slope * spectrum.frequencies.log10())
    return slope[:, 0], residuals - residuals.mean(1, keepdim=True)


def line_height(residuals):
    """How far each row's sharpest peak rises above the median of the 9 frequencies around it."""
    return (residuals[:, 4:-4] - residuals.unfold(1, 9, 1).median(2).values).amax(1)


def periodicity(m1):
    """Each row's largest autocorrelation at lags from 100 to 1,000 ms. It is 1 for a cycle."""
    power = torch.fft.rfft(m1 - m1.mean(1, keepdim=True), 2 * m1.shape[1], 1).abs().square()
    covariance = torch.fft.irfft(power.mean(2))
    return covariance[:, 100 : min(1000, m1.shape[1])].abs().amax(1) / covariance[:, 0]


def bulb(channels, **options):
    """A KIII with the EEG preset and the default noise."""
    return KIII(channels, KIIIParams.eeg(), **{"noise": Noise()} | options)


def breathe(net, patterns, state):
    """A sniff of one pattern in each row, then rest. Return M1 during the sniff, and the state."""
    m1, state = sniff(net, patterns, state)
    return m1, rest(net, PAUSE, state)[1]


def teach(net, odours):
    """Reinforce five sniffs of each odour in turn, with no reset. Return the final state."""
    state = rest(net, WARMUP)[1]
    for odour in odours.repeat_interleave(5, 0).split(1):
        m1, state = breathe(net, odour, state)
        Hebbian().update(net, m1, reinforced=True)
    return state


def amplitudes(net, patterns, state):
    """Each pattern's amplitudes, and the final state. A row of `state` sniffs several in turn."""
    parts, rows = [], len(state.x)
    padded = torch.nn.functional.pad(patterns.float(), (0, 0, 0, -len(patterns) % rows))
    for part in padded.split(rows):
        m1, state = breathe(net, part, state)
        parts.append(m1.std(1))
    return torch.cat(parts)[: len(patterns)], state


def accuracy(patterns, templates, labels):
    """The percentage of patterns that correlate best with the template of their label."""
    return 100 * (similarity(patterns, templates).argmax(1) == labels).float().mean().item()


def panels(columns, height=3.2, rows=1, **options):
    figure = Figure((9.5, height), layout="constrained")
    return figure, figure.subplots(rows, columns, **options)


def span(values, digits=1):
    """The least and the greatest value, as text."""
    return f"{values.min():.{digits}f} to {values.max():.{digits}f}"


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|")
