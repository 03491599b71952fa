"""The experiments of olfaction.py on learning. Each returns its picture."""

from collections import defaultdict

import numpy as np
import torch
from olfaction_protocols import (
    WARMUP,
    accuracy,
    amplitudes,
    breathe,
    bulb,
    degrade,
    panels,
    pick,
    power_law_fit,
    print_row,
    random_odours,
    rest,
    sniff,
    span,
    teach,
)
from sklearn.metrics import roc_auc_score

from kiii_torch import KIII, Hebbian, Noise, SegmentSD, analysis

CHANNELS, ODOUR = 96, 10  # An odour has this many of the channels.
NOISE_LEVELS = (0.0, 0.1, 0.2, 0.3, 0.4, 0.6)


def trained(odours):
    """A network that has learned the odours, and eight copies of its state, with new noise."""
    net = bulb(CHANNELS, plastic=True)
    state = pick(teach(net, odours), [0] * 8)
    return net, rest(net, WARMUP, state._replace(key=net.initial_state(8).key))[1]


def untrained():
    net = bulb(CHANNELS, plastic=True)
    return net, rest(net, WARMUP, rows=8)[1]


def patterns(size):
    odours = random_odours(4, ODOUR, CHANNELS)
    half = degrade(odours[:1], ODOUR // 2)
    inputs = torch.cat([odours[:1], half, degrade(odours[:1], noise=0.3)])
    rows = {"input": inputs}
    for name, (net, state) in (("untrained", untrained()), ("trained", trained(odours))):
        rows[name] = amplitudes(net, inputs, state)[0]
        cued, missing = rows[name][1, half[0] > 0], rows[name][1, odours[0] & (half[0] == 0)]
        means = (f"{part.mean():.2f}" for part in (cued, missing, rows[name][1, ~odours[0]]))
        print(name, "amplitude of the cued, the missing and the other channels:", *means)
    figure, plots = panels(3, 5.4, rows=3)
    for (name, values), row in zip(rows.items(), plots):
        for ax, pattern in zip(row, values):
            limits = {"vmin": 0, "vmax": values.max()}
            image = ax.imshow(pattern.view(8, -1), cmap="viridis", **limits)
            ax.plot(*odours[0].view(8, -1).nonzero().T.flip(0), ".", color="C3")
            ax.set(xticks=[], yticks=[])
        row[0].set_ylabel(name)
        figure.colorbar(image, ax=row, label="R" if name == "input" else "SD of M1", aspect=10)
    for ax, title in zip(plots[0], ("the odour", "half of it", "the odour in noise")):
        ax.set_title(title)
    return figure


def wings(size):
    """The trajectory in the plane of two odours' mean M1."""
    odours = torch.arange(CHANNELS) // ODOUR == torch.arange(2)[:, None]
    figure, plots = panels(2, 4.2, sharex=True, sharey=True)
    for ax, name, (net, state) in zip(
        plots, ("untrained", "trained"), (untrained(), trained(odours))
    ):
        bursts, state = sniff(net, odours, state, 300)
        after = rest(net, 800, state)[0]
        runs = {"odour A": bursts[0], "odour B": bursts[1], "rest": after[0, 300:]}
        for (label, m1), colour in zip(runs.items(), ("C3", "C2", "C0")):
            analysis.plot_phase(
                *(m1[:, odour].mean(1) for odour in odours), ax, label=label, c=colour
            )
        ax.set(title=name, xlabel="mean M1 of A's channels")
        parts = bursts[0], after[0, 100:200], after[0, 300:]
        sds = (f"{m1[:, odours[0]].std(0).mean():.2f}" for m1 in parts)
        print(name, "SD of A's channels in the sniff, 100 to 200 ms after it, and at rest:", *sds)
    plots[0].set_ylabel("mean M1 of B's channels")
    plots[0].legend(frameon=False)
    return figure


def habituation(size, sniffs=15):
    """Unreinforced sniffs of a background, and then reinforced sniffs of an odour between them."""
    group = torch.arange(CHANNELS)
    stimuli = {"background": group < 32, "never learned": (group >= 32) & (group < 64)}
    stimuli["odour"] = group >= CHANNELS - ODOUR
    masks = torch.stack(list(stimuli.values()))
    inputs = masks * torch.tensor([[0.6], [0.6], [1.0]])
    net, rule, responses = bulb(CHANNELS, plastic=True), Hebbian(), []
    state = rest(net, WARMUP, rows=3)[1]
    for step in range(2 * sniffs + 1):
        m1, state = breathe(net, inputs, state)
        responses.append((m1.std(1) * masks).sum(1) / masks.sum(1))
        if step == sniffs + 4:
            weights = net.lateral / net.uniform_lateral
        rule.update(net, m1[:1], reinforced=False)
        if step >= sniffs:
            rule.update(net, m1[2:], reinforced=True)
    relative = torch.stack(responses) / responses[0]
    figure, (curves, matrix) = panels(2, 3.6, width_ratios=[3, 2])
    for name, curve in zip(stimuli, relative.T):
        print(f"{name}: {curve[sniffs]:.2f} after the background, {curve[-1]:.2f} at the end")
        curves.plot(curve, marker=".", label=name)
    curves.axvspan(sniffs, 2 * sniffs, color="0.93", zorder=0)
    curves.set(xlabel="sniffs of the background", ylabel="response, relative to the first")
    curves.set(title="The odour is reinforced in the shaded part", ylim=(0, None))
    curves.legend(frameon=False)
    figure.colorbar(matrix.imshow(weights, cmap="magma", vmin=0), label="weight / untrained weight")
    matrix.set(title="After four reinforced sniffs", xlabel="from channel", ylabel="to channel")
    return figure


def classify(net, state, odours, tests, labels):
    """The accuracy on each set of tests, by the amplitudes of one clean sniff of each odour."""
    found, state = amplitudes(net, torch.cat([odours, *tests]), state)
    templates, *responses = found.split([len(odours), *map(len, tests)])
    return [accuracy(response, templates, labels) for response in responses], state


def classification(size):
    figure, plots = panels(len(size.loads), 3.0, sharey=True, squeeze=False)
    slopes, sds = [], []
    for load, ax in zip(size.loads, plots[0]):
        scores = defaultdict(list)
        for _ in range(size.networks):
            odours, labels = random_odours(load, ODOUR, CHANNELS), torch.arange(size.trials) % load
            tests = [degrade(odours[labels], 3, noise=noise) for noise in NOISE_LEVELS]
            tests.append(degrade(odours[labels], 7, wrong=7))
            scores["raw input"].append([accuracy(test, odours, labels) for test in tests])
            control, start = untrained()
            scores["untrained"].append(classify(control, start, odours, tests, labels)[0])
            before = rest(control, size.duration / 4, start)[0]
            net, state = trained(odours)
            score, state = classify(net, state, odours, tests, labels)
            scores["trained"].append(score)
            after = rest(net, size.duration / 4, rest(net, WARMUP, state)[1])[0]
            slopes.append(power_law_fit(after)[0].mean())
            sds.append(after.std(1).mean() / before.std(1).mean())
            control.lateral.fill_(net.dense_lateral().mean())
            start = rest(control, WARMUP, start)[1]
            scores["equal weights"].append(classify(control, start, odours, tests, labels)[0])
        for (name, values), style in zip(scores.items(), ("k--", "C0.-", "C3.-", "C1:")):
            print_row(load, name, *(f"{value:.0f}" for value in np.mean(values, 0)))
            ax.plot(NOISE_LEVELS, np.mean(values, 0)[:-1], style, label=name)
        ax.set(title=f"{load} odours", xlabel="SD of the input noise", ylim=(0, 103))
    print(
        f"Rest afterwards: slope {span(torch.stack(slopes))}, SD ratio {span(torch.stack(sds), 2)}"
    )
    plots[0, 0].set_ylabel("accuracy (%)")
    plots[0, 0].legend(frameon=False)
    return figure


def resonance(size, factors=(0, 0.3, 1, 2, 4, 8, 16)):
    """Accuracy against the network's own noise, for faint odours and for degraded ones."""
    scores, usual = np.zeros((size.networks, len(factors), 2)), Noise()
    for network in range(size.networks):
        odours, labels = random_odours(12, ODOUR, CHANNELS), torch.arange(size.trials) % 12
        tests = [0.01 * odours[labels], degrade(odours[labels], 3, noise=0.3)]
        net, state = trained(odours)
        for i, factor in enumerate(factors):
            net.noise = Noise(receptor=factor * usual.receptor, central=factor * usual.central)
            start = rest(net, WARMUP, state)[1]
            scores[network, i] = classify(net, start, odours, tests, labels)[0]
    figure, ax = panels(1, 3.0)
    print_row("noise", *factors)
    for name, curve in zip(("faint odours", "degraded odours"), scores.mean(0).T):
        print_row(name, *(f"{value:.0f}" for value in curve))
        ax.plot([f"{factor:g}" for factor in factors], curve, marker=".", label=name)
    ax.set(xlabel="the network's noise, as a multiple of the default", ylabel="accuracy (%)")
    ax.set_ylim(0, 103)
    ax.legend(frameon=False)
    return figure


def recall(size):
    """How well half of an odour singles out its other half, as more odours are taught by `fit`."""
    setups = {
        "Hebbian(), Table I": (lambda: KIII(CHANNELS, plastic=True), Hebbian(), 0.7, -0.3),
        "Hebbian(), eeg()": (lambda: bulb(CHANNELS, plastic=True), Hebbian(), 1.0, 0.0),
        "Hebbian.paper(), Table I": (
            lambda: KIII(CHANNELS, plastic=True),
            Hebbian.paper(),
            0.7,
            -0.3,
        ),
    }
    loads, scores = (*size.loads, 2 * size.loads[-1]), defaultdict(list)
    for _ in range(size.networks):
        odours = random_odours(loads[-1], ODOUR, CHANNELS)
        cues = degrade(odours, ODOUR // 2) > 0

        def auc(activity, odours=odours, cues=cues):
            return np.mean([roc_auc_score(o[~c], a[~c]) for a, o, c in zip(activity, odours, cues)])

        for load in loads:
            willshaw = (odours[:load].T.float() @ odours[:load].float()).clamp(max=1)
            scores["Willshaw matrix"].append(auc(cues[:load].float() @ willshaw))
        for name, (build, rule, high, low) in setups.items():
            net = build()
            for count, odour in enumerate(torch.where(odours, high, low).split(1), 1):
                rule.fit(net, odour)
                if count in loads:
                    state = net(torch.full((count, WARMUP, CHANNELS), low))[1]
                    m1 = net.present(torch.where(cues[:count], high, low), state=state)
                    scores[name].append(auc(SegmentSD()(m1)))
    figure, ax = panels(1, 3.0)
    print_row("odours", *loads)
    for (name, values), style in zip(scores.items(), ("k--", "C0.-", "C3.-", "C1.-")):
        curve = np.reshape(values, (size.networks, -1)).mean(0)
        print_row(name, *(f"{value:.3f}" for value in curve))
        ax.plot(loads, curve, style, label=name)
    ax.set(xlabel="odours taught", ylabel="AUC of the missing half", xticks=loads)
    figure.legend(frameon=False, loc="outside right center")
    return figure
