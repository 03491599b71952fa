"""The forward kernel."""

from kiii_torch.backends.cpu.coupling import PAIR, Coupling
from kiii_torch.backends.cpu.layout import KEPT, SENT, V, X
from kiii_torch.backends.cpu.node import evaluate, sigmoids
from kiii_torch.backends.cpu.simd import Value, constant, loop, when
from kiii_torch.backends.cpu.tile import Site, Tile, running
from kiii_torch.backends.system import CHECKPOINT_STEPS
from kiii_torch.wiring import NOISE, RECEPTOR, Node


def integrate(tile: Tile) -> None:
    """Run a tile from its initial state, and write its trace, checkpoints and final state."""
    job, coupling = tile.job, Coupling(tile, "bank")
    for lane, sample in tile.samples():
        for column, cell in tile.cells("bank", "state", lane):
            cell[0] = tile.tensor(job.initial)[sample * job.state_width + column]
    for result, cell in tile.results("bank", constant(0)):
        result[0] = cell[0]
    prime(tile)

    for step in loop(tile.steps):
        with when(running(job)):
            frame, substep = step // job.substeps, step % job.substeps
            with when((job.checkpoint_count > 0) & (step % CHECKPOINT_STEPS).equals(0)):
                for lane, sample in tile.samples():
                    for column, cell in tile.cells("bank", "state", lane):
                        tile.checkpoint(sample, step // CHECKPOINT_STEPS)[column] = cell[0]
            with when(substep.equals(0) & (frame < job.input_frames)):
                tile.feed(frame)
            advance(tile, coupling)
            with when(substep.equals(job.substeps - 1)):
                for result, cell in tile.results("bank", frame + 1):
                    result[0] = cell[0]


def prime(tile: Tile, taped: Value | None = None) -> None:
    """Have every node send its first two stages, from a state that was just loaded."""
    for site in tile.sites():
        rows, nodes = tile.rows("bank", site), tile.layout.nodes[site.central]
        states = {n: _opening(tile, n, rows[n.name][X], rows[n.name][V]) for n in nodes}
        _send(tile, site, states, taped, 0)


def advance(tile: Tile, coupling: Coupling, taped: Value | None = None) -> None:
    """Take one step. With `taped`, write that step of the tape, and the start of the next."""
    for site, arrivals in coupling.arrivals():
        rows, states = tile.rows("bank", site), {}
        for node in tile.layout.nodes[site.central]:
            row, shifts = rows[node.name], tile.tableau[node.rates].shifts
            causes = [row[V], *(arrival.drives[node.name] - row[X] for arrival in arrivals)]
            states[node] = [evaluate(shifts[stage], causes, row[X]) for stage in (2, 3)]
            row[KEPT], row[KEPT + 1] = causes[1:]
        _send(tile, site, states, taped, 2)

    for site, arrivals in coupling.arrivals():
        rows, states = tile.rows("bank", site), {}
        for node in tile.layout.nodes[site.central]:
            row, tableau = rows[node.name], tile.tableau[node.rates]
            causes = [row[V], row[KEPT], row[KEPT + 1]]
            causes += [arrival.drives[node.name] - row[X] for arrival in arrivals]
            x = row[X] + evaluate(tableau.shifts[4], causes)
            v = evaluate(tableau.speeds[4], causes)
            row[X], row[V] = x, v
            states[node] = _opening(tile, node, x, v)
            if taped is not None and tile.layout.value_gradients:
                _tape_motion(tile, site, node, causes, taped)
        _send(tile, site, states, None if taped is None else taped + 1, 0)
        if taped is not None and tile.layout.value_gradients:
            name = NOISE if site.central else RECEPTOR
            for stage in range(4):
                tile.tape(taped, site)["out", name][stage] = rows[name][X]


def _opening(tile: Tile, node: Node, x: Value, v: Value) -> list[Value]:
    """A node's x in the first two stages of a step."""
    return [x, evaluate(tile.tableau[node.rates].shifts[1], [v], x)]


def _send(
    tile: Tile, site: Site, states: dict[Node, list[Value]], taped: Value | None, first: int
) -> None:
    """Turn the x of a site's nodes, in stages `first` and `first + 1`, into what they send."""
    rows = tile.rows("bank", site)
    tape = {} if taped is None else tile.tape(taped, site)
    keys = [(node, node.q, i) for node in states if node.q for i in PAIR]
    responses = sigmoids([states[n][i] for n, _, i in keys], [tile.shape[q] for _, q, _ in keys])
    items = {(node, i): {"out": states[node][i]} for node in states for i in PAIR}
    items |= {(node, i): response._asdict() for (node, _, i), response in zip(keys, responses)}
    for (node, i), values in items.items():
        rows[node.name][SENT + i] = values["out"]
        for item, value in values.items():
            if (item, node.name) in tape:
                tape[item, node.name][first + i] = value


def _tape_motion(tile: Tile, site: Site, node: Node, causes: list[Value], taped: Value) -> None:
    """Tape ``drive - x`` and ``x'`` in each stage: the two things that the rates multiply."""
    tape, tableau = tile.tape(taped, site), tile.tableau[node.rates]
    for stage in range(4):
        tape["gap", node.name][stage] = -evaluate(tableau.shifts[stage], causes, -causes[1 + stage])
        tape["speed", node.name][stage] = evaluate(tableau.speeds[stage], causes)
