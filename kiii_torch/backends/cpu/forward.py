"""The forward kernel."""

from kiii_torch.backends.cpu.drives import Incoming, Links
from kiii_torch.backends.cpu.layout import KEPT, SENT, TapeKey, V, X, weighted_first
from kiii_torch.backends.cpu.simd import (
    Array,
    Operand,
    Value,
    constant,
    loop,
    when,
    where,
)
from kiii_torch.backends.cpu.tableau import Tableau, evaluate
from kiii_torch.backends.cpu.team import running
from kiii_torch.backends.cpu.tile import Site, Tile
from kiii_torch.backends.system import CHECKPOINT_STEPS
from kiii_torch.wiring import NOISE, RECEPTOR, Node


def integrate(tile: Tile) -> None:
    """Run a tile from its initial state, and write its trace, checkpoints and final state."""
    job, team, links = tile.job, tile.team, Links(tile, "primal")
    for _ in team.phase():
        for initial, cell in tile.states("primal", job.initial):
            cell[0] = initial[0]
    for _ in team.phase():
        _write_results(tile, constant(0))
        send_first_stages(tile, links)

    for step in loop(tile.steps):
        with when(running(job)):
            frame, substep = step // job.substeps, step % job.substeps
            with when((job.checkpoint_count > 0) & (step % CHECKPOINT_STEPS).equals(0)):
                for _ in team.phase():
                    for saved, cell in tile.checkpoints(step // CHECKPOINT_STEPS):
                        saved[0] = cell[0]
            with when(substep.equals(0) & (frame < job.input_frames)):
                links.load_inputs(frame, 0)
            advance(tile, links)
            with when(substep.equals(job.substeps - 1)):
                for _ in team.phase():
                    _write_results(tile, frame + 1)


def _write_results(tile: Tile, frames: Value) -> None:
    for result, cell in tile.results("primal", frames):
        result[0] = cell[0]


def send_first_stages(tile: Tile, links: Links, taped: Value | None = None) -> None:
    """Have every node send the stages of the first pass, from a state that was just loaded."""
    for site in tile.sites():
        rows, tableaus, states = tile.rows("primal", site), tile.coefficients(site).tableau, {}
        for node in tile.nodes(site):
            row = rows[node.name]
            states[node] = _positions(tableaus[node.rates], tile.layout.passes[0], row[X], [row[V]])
        _send(tile, site, states, taped, 0)
        links.publish(site, 0)


def advance(tile: Tile, links: Links, taped: Value | None = None) -> None:
    """Take one step. With `taped`, write that step of the tape, and the start of the next."""
    passes = tile.layout.passes
    # The gradients of the parameters need more of the tape than those of the state do.
    details = taped if tile.layout.value_gradients else None
    for stages, following in zip(passes, passes[1:] + passes[:1]):
        last = stages == passes[-1]
        next_taped = taped + 1 if taped is not None and last else taped
        for site, incoming in links.incoming(operand_row(tile, taped, stages)):
            rows, tableaus, states = tile.rows("primal", site), tile.coefficients(site).tableau, {}
            for node in tile.nodes(site):
                row, tableau = rows[node.name], tableaus[node.rates]
                x, variables = row[X], [row[V], *(row[KEPT + i] for i in range(stages[0]))]
                variables += [received.drives[node.name] - x for received in incoming]
                if last:
                    if details is not None:
                        _tape_rate_terms(tile.tape(details, site), node, tableau, variables)
                    x += evaluate(tableau.shifts[-1], variables)
                    variables = [evaluate(tableau.speeds[-1], variables)]
                    row[X], row[V] = x, variables[0]
                else:
                    row[KEPT], row[KEPT + 1] = variables[1:]
                states[node] = _positions(tableau, following, x, variables)
            _send(tile, site, states, next_taped, following[0])
            links.publish(site, operand_row(tile, next_taped, following))
            if details is not None:
                _tape_signals(tile, site, dict(zip(stages, incoming)), details)


def operand_row(tile: Tile, taped: Value | None, stages: tuple[int, ...]) -> Operand:
    """Where the matrices' operands in a pass lie. They are kept only if a gradient needs them."""
    if taped is None:
        return 0
    return where(tile.job.matrix_gradients > 0, taped * tile.layout.stages + stages[0], 0)


def _positions(
    tableau: Tableau, stages: tuple[int, ...], x: Value, variables: list[Value]
) -> list[Value]:
    """A node's x in some stages of a step that starts from `x`."""
    return [evaluate(tableau.shifts[stage], variables, x) for stage in stages]


def _send(
    tile: Tile, site: Site, states: dict[Node, list[Value]], taped: Value | None, first: int
) -> None:
    """Turn the x of a site's nodes, in the stages from `first` on, into what they send."""
    rows, sigmoids = tile.rows("primal", site), tile.coefficients(site).sigmoid
    tape, together = {} if taped is None else tile.tape(taped, site), tile.layout.together
    items = {(node, i): {"out": states[node][i]} for node in states for i in together}
    for q in dict.fromkeys(node.q for node in states if node.q):
        keys = [(node, i) for node, i in items if node.q == q]
        outputs = sigmoids[q]([states[node][i] for node, i in keys])
        items |= {key: output._asdict() for key, output in zip(keys, outputs)}
    for (node, i), values in items.items():
        rows[node.name][SENT + i] = values["out"]
        for item, value in values.items():
            if (item, node.name) in tape:
                tape[item, node.name][first + i] = value


def _tape_rate_terms(
    tape: dict[TapeKey, Array], node: Node, tableau: Tableau, variables: list[Value]
) -> None:
    """Tape ``drive - x`` and ``x'`` in each stage: the two things that the rates multiply."""
    for stage, variable in enumerate(variables[1:]):
        tape["residual", node.name][stage] = -evaluate(tableau.shifts[stage], variables, -variable)
        tape["speed", node.name][stage] = evaluate(tableau.speeds[stage], variables)


def _tape_signals(tile: Tile, site: Site, incoming: dict[int, Incoming], taped: Value) -> None:
    """Tape the input, and the sums and the products that the weights of their terms multiply."""
    tape, name = tile.tape(taped, site), NOISE if site.central else RECEPTOR
    for stage, received in incoming.items():
        tape["out", name][stage] = tile.rows("primal", site)[name][X]
        for i, signal in received.signals.items():
            if weighted_first(tile.layout.terms[i]):
                tape["signal", i][stage] = signal
