"""``kiii simulate``"""

import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from kiii_torch import arguments, files, networks
from kiii_torch.analysis import simulation
from kiii_torch.analysis.sniff_report import Phases, draw_phases, phase_table
from kiii_torch.cli import output
from kiii_torch.networks import KSet, Noise, State
from kiii_torch.wiring import KIII_WIRING, KIIIParams

MAX_SNIFFS = 10_000
_CHUNK = 2**20  # Frames times channels between two updates of the progress bar


def simulate(
    out: Path = Path("simulation.npz"),
    figure: Path | None = None,
    model: Literal["K0", "KI", "KII", "KIII"] = "KIII",
    channels: int | None = None,
    pattern: list[float] | None = None,
    before: float = 1000.0,
    stimulus: float = 500.0,
    after: float = 1000.0,
    params: dict[str, float] | None = None,
    noise: bool = True,
    record: list[str] | None = None,
    dt: float = 1.0,
    max_step: float = 0.5,
    seed: int = 0,
    device: str = "cpu",
    overwrite: bool = False,
    preset: Literal["paper", "eeg"] = "paper",
    sniffs: int = 1,
    gap: float = 500.0,
    warmup: float | None = None,
) -> None:
    """Simulate rest and one or more sniffs. Save the traces, draw them, and print a summary.

    Args:
        out: The NumPy .npz file for time, the input R, and each node as (time, channels).
        figure: The one-page figure, as .png, .pdf or .svg. The default is a PNG beside `out`.
        model: Which K-set.
        channels: How many. The default is the length of the pattern, or 8.
        pattern: The stimulus, as in [0.7,0,0.7,0], or one value for all channels. The default
            is 0.7 on every other channel.
        before: The rest before the first sniff, in ms.
        stimulus: How long each sniff applies the pattern, in ms.
        after: The rest after the last sniff, in ms.
        params: Changes to the preset's parameters, as in --params.w_mg=-2.5.
        noise: Add noise to the receptors and to the anterior nucleus, as `Noise()` does.
        record: Nodes to save besides the output and the node that the figure plots it against.
        dt: The time between two saved frames, in ms.
        max_step: The longest step of the integration, in ms.
        seed: The seed of the noise.
        device: Where the network runs.
        overwrite: Replace files that this command did not write.
        preset: The parameters of the KIII: "paper" for Table I of Obayashi et al. (2016), or "eeg"
            for KIIIParams.eeg(), whose activity resembles the EEG of an olfactory bulb.
        sniffs: How many times the pattern is applied.
        gap: The rest between two sniffs, in ms.
        warmup: How long the network rests before the recording starts, in ms. The default is 500
            with the preset "eeg", whose rest is far from the zero state, and otherwise 0.
    """
    figure = figure or files.writable(out).with_suffix(".png")
    if files.writable(out).resolve() == files.writable(figure).resolve():
        raise ValueError(f"The traces and the figure cannot both be {out}. End --out in .npz.")
    files.replaceable(out, _is_simulation, overwrite)
    output.check_figure(figure, "simulate", overwrite)

    if channels is None:
        channels = len(pattern) if pattern and len(pattern) > 1 else 8
    options = {"dt": dt, "max_step": max_step, "noise": Noise(seed=seed) if noise else None}
    net = _network(model, preset, channels, params or {}, options).to(arguments.device(device))
    durations = {"before": before, "stimulus": stimulus, "gap": gap, "after": after}
    lengths = {name: simulation.frames(dt, name, ms, least=0) for name, ms in durations.items()}
    phases, frames = _phases(lengths, arguments.whole("sniffs", sniffs, 1, MAX_SNIFFS))
    if frames < 8:
        raise ValueError(f"The run must last at least 8 frames, which is {8 * dt:g} ms.")
    names = list(dict.fromkeys([*_plotted_nodes(net), *(record or [])]))
    simulation.check_recording(len(names) + 1, frames, channels)

    inputs = simulation.template(net).new_zeros(frames, channels)
    odour = _pattern(pattern, channels)
    for span in phases["stimulus"]:
        inputs[span] = odour
    warmup = (500.0 if preset == "eeg" else 0.0) if warmup is None else warmup
    warmup_frames = simulation.frames(dt, "warmup", warmup, least=0)
    state = simulation.advance(net, 0 * inputs[:1], net.initial_state(1), warmup_frames)
    traces = _run(net, inputs, state, names)
    arrays: dict[str, Any] = {name: trace.numpy() for name, trace in traces.items()}
    with files.atomic(out) as file:
        time = dt * np.arange(1, len(inputs) + 1)
        np.savez(file, time=time, R=inputs.numpy(force=True), **arrays)
    shown = {name: traces[name] for name in _plotted_nodes(net)}
    output.save_figure(draw_phases(shown, phases, dt, model), figure, "simulate")
    print(phase_table(traces[names[0]], phases, dt))
    print(f"Wrote {out} and {figure}.")


def _is_simulation(path: Path) -> bool:
    """Whether a file has the time, the input and nodes' traces, and nothing else."""
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist()]
    outputs = {"M1", "X", "X1"}
    return names[:2] == ["time", "R"] and bool(outputs.intersection(names[2:3]))


def _network(
    model: str, preset: str, channels: int, changes: dict[str, float], options: dict[str, Any]
) -> KSet:
    if model == "KIII":
        KIII_WIRING.check(changes)
        params = KIIIParams.eeg() if preset == "eeg" else KIIIParams()
        return networks.KIII(channels, replace(params, **changes), **options)
    if preset != "paper":
        raise ValueError(f"The preset {preset!r} is for the KIII. Leave out --model or --preset.")
    return getattr(networks, model)(channels, changes, **options)


def _phases(lengths: dict[str, int], sniffs: int) -> tuple[Phases, int]:
    """The frames that each phase takes up, and the number of frames in the whole run."""
    phases: Phases = {name: [] for name in lengths}
    end = 0
    for name in ("before", *("stimulus", "gap") * (sniffs - 1), "stimulus", "after"):
        phases[name].append(slice(end, end := end + lengths[name]))
    return phases, end


def _plotted_nodes(net: KSet) -> list[str]:
    """The output and, if there is one, the node to plot it against."""
    return [net.wiring.output, *(name for name in ("G1", "X2") if name in net.columns)]


def _pattern(pattern: list[float] | None, channels: int) -> Tensor:
    if pattern is None:
        return 0.7 * (torch.arange(channels) % 2 == 0)
    if len(pattern) not in (1, channels):
        raise ValueError(
            f"The pattern has {len(pattern)} values, for {channels} channels. Give one value, or "
            "one for each channel."
        )
    return torch.tensor([arguments.real("pattern", value, -1e6, 1e6) for value in pattern])


def _run(net: KSet, inputs: Tensor, state: State, names: list[str]) -> dict[str, Tensor]:
    """Each node's (time, channels) trace, on the CPU."""
    parts = []
    chunks = inputs[None].split(max(1, _CHUNK // net.channels), 1)
    for chunk in tqdm(chunks, disable=None, leave=False, delay=1):
        part, state = net(chunk, state, record=names)
        parts.append({name: trace[0].cpu() for name, trace in part.items()})
    return {name: torch.cat([part[name] for part in parts]) for name in names}
