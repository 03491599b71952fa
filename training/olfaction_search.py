"""Search for KIII parameters that behave like an olfactory bulb. This found `KIIIParams.eeg()`.

    python training/olfaction_search.py --generations 100 --out params.json

CMA-ES varies the logarithms of the weights, the input gains and the delays, so their signs stay
as in Table I. Each generation is scored on new odours and new noise. The loss is a sum of
penalties, each of which is zero once its aim is met with a margin.
"""

import json
import math
from dataclasses import replace
from pathlib import Path

import cma
import numpy as np
import olfaction_protocols as protocols
import torch
from jsonargparse import auto_cli
from olfaction_protocols import degrade, pick, random_odours, rest, sniff

from kiii_torch import KIII, Hebbian, KIIIParams, Noise, SegmentSD, analysis, files

TABLE = {name: value for name, value in vars(KIIIParams()).items() if name[0] in "kwt"}
CORTEX = ("w_aa", "w_ab", "w_ba", "w_bb", "w_cb", "w_bc")  # Smaller steps keep it chaotic.
RANGE = 20  # A parameter stays within this factor of Table I.
TRIALS = 6  # For each kind of degraded odour


def above(value, limit, most=3.0):
    """The mean amount by which values exceed a limit. NaN counts as `most`."""
    return (value - limit).nan_to_num(most).clamp(0, most).mean().item()


def below(value, limit, most=3.0):
    """The mean amount by which values fall short of a limit."""
    return above(-value, -limit, most)


def aperiodic(m1, margin):
    """The penalty on a trace unless it is aperiodic, with a slope within `margin` of -2."""
    slope, residuals = protocols.power_law_fit(m1)
    cycles = protocols.periodicity(torch.cat([m1[:, 1:], m1.diff(dim=1)]))
    lines = protocols.line_height(residuals)
    return above((slope + 2).abs(), margin) + 3 * above(cycles, 0.3) + 0.1 * above(lines, 2, 20)


def smooth(m1):
    """The penalty on a trace if its spectrum is far from a power law."""
    residuals = protocols.power_law_fit(m1)[1]
    return 0.2 * above(residuals.std(1), 2.5, 10) + 0.15 * above(residuals.amax(1), 4.5, 30)


def eeg_penalties(params):
    """Rest with and without noise, bursts under inputs up to 5, and the return to rest."""
    net, silent = KIII(16, params, noise=Noise()), KIII(8, params)
    m1, state = rest(net, 4500)
    sd, mean = m1[:, 500:].std(1).mean(), m1[:, 500:].mean()
    start = silent.initial_state(1)
    start.x.normal_(0, 0.1)
    chaos = rest(silent, 4500, start)[0][:, 500:]

    patterns = torch.zeros(7, 16)
    patterns[0, :2], patterns[1, :4], patterns[2, :8], patterns[3] = 1, 0.7, 1, 1
    patterns[4], patterns[5], patterns[6, :8] = 5 * torch.rand(16), 2 + 3 * torch.rand(()), 3
    bursts, state = sniff(net, patterns, state, 300)
    spectrum = analysis.spectrum(bursts).mean()
    gamma = (spectrum.frequencies > 42) & (spectrum.frequencies < 82)
    prominence = spectrum.power[:, gamma].amax(1) / spectrum.power[:, ~gamma].amax(1)
    after = rest(net, 750, state)[0][:, 350:]
    chaos_share = chaos[:, 2000:].std(1).mean() / sd
    offsets = (after.mean(1) - mean).abs().amax(1) / sd
    # The penalties are on logarithms, so that a ratio twice too large costs the same everywhere.
    return {
        "rest": aperiodic(m1[:, 500:], 0.5) + smooth(m1[:, 500:]),
        "chaos": 0.6 * aperiodic(chaos, 0.8) + below(chaos_share.log(), -0.6),
        "resting mean": above((mean + 1).abs().log(), math.log(3)),
        "resting SD": 1.5 * below(sd.log(), math.log(0.125)),
        "equal channels": 0.4 * above((m1[0, 500:].mean(0).std() / sd).log(), -2),
        "burst": 4 * below((bursts[:, 50:].std(1).mean(1) / sd).log(), math.log(3.6)),
        "gamma": below(prominence.log(), 1.2, 5),
        "SD after": 2 * above((after.std(1).mean(1) / sd).log().abs(), 0.5),
        "mean after": 0.5 * above(offsets.log(), 0),
    }


def soft_accuracy(amplitudes, templates, labels):
    """A smooth form of nearest-template accuracy, for each of the four kinds of degraded odour."""
    scores = protocols.similarity(amplitudes, templates)
    lead = scores.gather(1, labels[:, None])[:, 0] - scores.scatter(1, labels[:, None], -1).amax(1)
    return torch.sigmoid(3 * lead / scores.std(1)).view(4, -1).mean(1)


def contrast(amplitudes, odours):
    """The penalty on amplitudes unless the Hebbian rule would call just the odours active."""
    relative = amplitudes / amplitudes.mean(1, keepdim=True)
    members, others = relative.masked_fill(~odours, 9), relative.masked_fill(odours, 0)
    return below(members.amin(1), 1.65) + above(others.amax(1), 1.2)


def learning_penalties(params):
    """Classification, completion and habituation, with the weights at which `Hebbian()` ends."""
    channels, size, count = [(32, 6, 4), (48, 8, 8), (48, 6, 12), (64, 10, 6)][torch.randint(4, ())]
    odours, labels = random_odours(count, size, channels), torch.arange(4 * TRIALS) % count
    noise, half = torch.linspace(0.4, 1.6, TRIALS)[:, None], size // 2
    whole, halved, clipped, swapped = odours[labels].split(TRIALS)
    tests = torch.cat(
        [
            degrade(whole, noise=0.45 * noise),
            degrade(halved, half, noise=0.2 * noise),
            degrade(clipped, half, noise=0.3 * noise).clamp(min=0),
            degrade(swapped, half, half),
        ]
    )
    cues, background = degrade(odours[:2], half), random_odours(1, channels // 3, channels)
    strength = 0.7 if torch.rand(()) < 0.3 else 1.0
    inputs = torch.cat([strength * torch.cat([odours, tests, cues]), 0.6 * background])
    # Whether the network is trained or not, `Hebbian.fit` must be able to teach it these.
    new = torch.cat([random_odours(1, n, channels) for n in (size, size, channels // 5)])
    new_inputs = torch.where(new, torch.tensor([[0.7], [1], [1]]), torch.tensor([[-0.3], [0], [0]]))

    net, rule = KIII(channels, params, plastic=True, noise=Noise()), Hebbian()
    untrained = net.lateral.clone()
    assemblies = torch.where(odours.T.float() @ odours.float() > 0, rule.ceiling, rule.floor)
    amplitudes, accuracy, resting, learnable = [], [], [], 0.0
    for factors in (1, assemblies):
        net.lateral.copy_(untrained * factors)
        m1, state = rest(net, 700)
        bursts, ends = sniff(net, inputs, state)
        amplitudes.append(bursts.std(1))
        responses = amplitudes[-1][count : count + len(tests)]
        accuracy.append(soft_accuracy(responses, amplitudes[-1][:count], labels))
        resting.append(m1[0, 300:].std(0))
        learnable += contrast(SegmentSD()(net.present(new_inputs)), new)
    resting.append(rest(net, 700, pick(ends, [0]))[0][0, 300:].std(0))
    net.lateral.copy_(untrained * torch.where(background | background.T, rule.floor, 1))
    habituated = sniff(net, inputs[-1:], rest(net, 300)[1])[0].std(1)

    before, after = amplitudes
    cued = after[-3:-1]
    completed = cued[odours[:2] & (cues == 0)].mean() / cued[~odours[:2]].mean()
    remaining = habituated[background].mean() / before[-1:][background].mean()
    return {
        "accuracy": 3 * below(accuracy[1] - soft_accuracy(tests, odours, labels), 0),
        "gain": 8 * below((accuracy[1] - accuracy[0])[:3], 0.12),  # Swapped odours aside
        "learnable": 1.5 * learnable + contrast(after[:count], odours),
        "completion": 1.2 * below(completed.log(), 0.8),
        "habituation": 1.5 * above(remaining, 0.72),
        "trained rest": above((torch.stack(resting[1:]) / resting[0]).log().abs().amax(1), 0.6),
    }


def to_params(point):
    return replace(KIIIParams(), **{n: v * math.exp(z) for (n, v), z in zip(TABLE.items(), point)})


@torch.no_grad()
def penalties(params, seed):
    torch.manual_seed(seed)
    return eeg_penalties(params) | learning_penalties(params)


def main(
    out: Path = Path("params.json"),
    start: Path | None = None,
    generations: int = 100,
    population: int = 24,
    step: float = 0.05,
    seed: int = 1,
) -> None:
    """Run the search, and print the mean penalties of the best quarter as it goes.

    Args:
        out: The JSON file for the result, which is rewritten at every report.
        start: A JSON file of changes to Table I to start from. None starts from the preset.
        generations: How many generations to run.
        population: The number of candidates in each.
        step: The first standard deviation of the logarithm of each parameter.
        seed: The seed of the search, the odours and the noise.
    """
    first = KIIIParams(**json.loads(start.read_text())) if start else KIIIParams.eeg()
    origin = [math.log(getattr(first, name) / value) for name, value in TABLE.items()]
    options = {"popsize": population, "seed": seed, "verbose": -9}
    options["bounds"] = [-math.log(RANGE), math.log(RANGE)]
    options["CMA_stds"] = [0.2 if name in CORTEX else 1 for name in TABLE]
    search = cma.CMAEvolutionStrategy(origin, step, options)
    for generation in range(1, generations + 1):
        points = search.ask()
        terms = [penalties(to_params(point), seed * 10**6 + generation) for point in points]
        losses = [sum(each.values()) for each in terms]
        search.tell(points, losses)
        if generation % 10 == 0 or generation == generations:
            best = [terms[i] for i in np.argsort(losses)[: math.ceil(population / 4)]]
            means = (f"{name} {np.mean([each[name] for each in best]):.2f}" for name in terms[0])
            print(
                f"{generation}: median loss {np.median(losses):.2f};", ", ".join(means), flush=True
            )
            with files.atomic(out) as file:
                file.write(json.dumps(vars(to_params(search.result.xfavorite)), indent=0).encode())


if __name__ == "__main__":
    auto_cli(main)
