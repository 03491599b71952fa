"""The forward kernel."""

from kiii_torch.backends.cpu.coupling import Arrival, Coupling
from kiii_torch.backends.cpu.layout import KEPT, SENT, V, X
from kiii_torch.backends.cpu.node import Tableau, evaluate, sigmoids
from kiii_torch.backends.cpu.simd import Array, Value, constant, loop, when
from kiii_torch.backends.cpu.tile import Site, Tile, running
from kiii_torch.backends.system import CHECKPOINT_STEPS
from kiii_torch.wiring import NOISE, RECEPTOR, Node


def integrate(tile: Tile) -> None:
    """Run a tile from its initial state, and write its trace, checkpoints and final state."""
    job, coupling = tile.job, Coupling(tile, "bank")
    for initial, cell in tile.states("bank", job.initial):
        cell[0] = initial[0]
    for result, cell in tile.results("bank", constant(0)):
        result[0] = cell[0]
    prime(tile)

    for step in loop(tile.steps):
        with when(running(job)):
            frame, substep = step // job.substeps, step % job.substeps
            with when((job.checkpoint_count > 0) & (step % CHECKPOINT_STEPS).equals(0)):
                for saved, cell in tile.checkpoints(step // CHECKPOINT_STEPS):
                    saved[0] = cell[0]
            with when(substep.equals(0) & (frame < job.input_frames)):
                tile.feed(frame)
            advance(tile, coupling)
            with when(substep.equals(job.substeps - 1)):
                for result, cell in tile.results("bank", frame + 1):
                    result[0] = cell[0]


def prime(tile: Tile, taped: Value | None = None) -> None:
    """Have every node send the stages of the first pass, from a state that was just loaded."""
    for site in tile.sites():
        rows, tableaus, states = tile.rows("bank", site), tile.coefficients(site).tableau, {}
        for node in tile.layout.nodes[site.central]:
            row = rows[node.name]
            states[node] = _positions(tableaus[node.rates], tile.layout.passes[0], row[X], [row[V]])
        _send(tile, site, states, taped, 0)


def advance(tile: Tile, coupling: Coupling, taped: Value | None = None) -> None:
    """Take one step. With `taped`, write that step of the tape, and the start of the next."""
    passes = tile.layout.passes
    # The gradients of the parameters need more of the tape than those of the state do.
    details = taped if tile.layout.value_gradients else None
    for stages, following in zip(passes, passes[1:] + passes[:1]):
        last = stages == passes[-1]
        for site, arrivals in coupling.arrivals():
            rows, tableaus, states = tile.rows("bank", site), tile.coefficients(site).tableau, {}
            for node in tile.layout.nodes[site.central]:
                row, tableau = rows[node.name], tableaus[node.rates]
                x, causes = row[X], [row[V], *(row[KEPT + i] for i in range(stages[0]))]
                causes += [arrival.drives[node.name] - x for arrival in arrivals]
                if last:
                    if details is not None:
                        _tape_motion(tile.tape(details, site), node, tableau, causes)
                    x += evaluate(tableau.shifts[-1], causes)
                    causes = [evaluate(tableau.speeds[-1], causes)]
                    row[X], row[V] = x, causes[0]
                else:
                    row[KEPT], row[KEPT + 1] = causes[1:]
                states[node] = _positions(tableau, following, x, causes)
            _send(
                tile, site, states, taped + 1 if taped is not None and last else taped, following[0]
            )
            if details is not None:
                _tape_signals(tile, site, dict(zip(stages, arrivals)), details)


def _positions(
    tableau: Tableau, stages: tuple[int, ...], x: Value, causes: list[Value]
) -> list[Value]:
    """A node's x in some stages of a step that starts from `x`."""
    return [evaluate(tableau.shifts[stage], causes, x) for stage in stages]


def _send(
    tile: Tile, site: Site, states: dict[Node, list[Value]], taped: Value | None, first: int
) -> None:
    """Turn the x of a site's nodes, in the stages from `first` on, into what they send."""
    rows, shapes = tile.rows("bank", site), tile.coefficients(site).shape
    tape, together = {} if taped is None else tile.tape(taped, site), tile.layout.together
    keys = [(node, node.q, i) for node in states if node.q for i in together]
    responses = sigmoids([states[n][i] for n, _, i in keys], [shapes[q] for _, q, _ in keys])
    items = {(node, i): {"out": states[node][i]} for node in states for i in together}
    items |= {(node, i): response._asdict() for (node, _, i), response in zip(keys, responses)}
    for (node, i), values in items.items():
        rows[node.name][SENT + i] = values["out"]
        for item, value in values.items():
            if (item, node.name) in tape:
                tape[item, node.name][first + i] = value


def _tape_motion(
    tape: dict[tuple[str, str], Array], node: Node, tableau: Tableau, causes: list[Value]
) -> None:
    """Tape ``drive - x`` and ``x'`` in each stage: the two things that the rates multiply."""
    for stage, cause in enumerate(causes[1:]):
        tape["gap", node.name][stage] = -evaluate(tableau.shifts[stage], causes, -cause)
        tape["speed", node.name][stage] = evaluate(tableau.speeds[stage], causes)


def _tape_signals(tile: Tile, site: Site, arrivals: dict[int, Arrival], taped: Value) -> None:
    """Tape the input, and the sums over channels that per-channel weights multiply."""
    tape, name = tile.tape(taped, site), NOISE if site.central else RECEPTOR
    for stage, arrival in arrivals.items():
        tape["out", name][stage] = tile.rows("bank", site)[name][X]
        for i, signal in arrival.signals.items():
            if (term := tile.layout.terms[i]).summed and term.per_channel:
                tape["sum", term.source][stage] = signal
