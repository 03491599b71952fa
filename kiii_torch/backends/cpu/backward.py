"""The backward kernel: it replays the steps after each checkpoint onto a tape, and undoes them.

The bank "adjoint" mirrors the forward one. X and V hold the gradients of the state, nodes send the
gradients of their drives along the reversed links, and KEPT holds those of x in a second pass.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import reduce
from operator import add

from kiii_torch.backends.cpu.coupling import Arrival, Coupling, block_product
from kiii_torch.backends.cpu.forward import advance, prime
from kiii_torch.backends.cpu.layout import KEPT, PANEL, SENT, V, X
from kiii_torch.backends.cpu.node import Tableau
from kiii_torch.backends.cpu.simd import (
    Array,
    Stored,
    Value,
    constant,
    dot,
    fma,
    loop,
    minimum,
    when,
    where,
)
from kiii_torch.backends.cpu.tile import Site, Tile, running
from kiii_torch.backends.system import CHECKPOINT_STEPS
from kiii_torch.wiring import NOISE, RECEPTOR


def differentiate(tile: Tile) -> None:
    """Write a tile's gradients, given those of its trace and its final state."""
    job, parameters = tile.job, tile.layout.wiring.parameters
    forward, reverse = Coupling(tile, "bank"), Coupling(tile, "adjoint")
    table = Array.local(tile.vector, len(parameters))
    totals = {name: table + i for i, name in enumerate(parameters)}
    for total in totals.values():
        total[0] = 0

    segments = (tile.steps + CHECKPOINT_STEPS - 1) // CHECKPOINT_STEPS
    for undone in loop(segments):
        with when(running(job)):
            start = (segments - 1 - undone) * CHECKPOINT_STEPS
            count = minimum(tile.steps - start, CHECKPOINT_STEPS)
            _replay(tile, forward, start, count)
            for back in loop(count):
                taped = count - 1 - back
                frame, substep = (start + taped) // job.substeps, (start + taped) % job.substeps
                with when(substep.equals(job.substeps - 1)):
                    _inject(tile, frame + 1)
                _backward_step(tile, reverse, taped, totals)
                with when(substep.equals(0) & (frame < job.input_frames)):
                    _flush_inputs(tile, frame)
    _inject(tile, constant(0))

    for gradient, cell in tile.states("adjoint", job.initial):
        gradient[0] = cell[0]
    if tile.layout.value_gradients:
        for i in loop(len(parameters)):
            table[i] = where(tile.across, tile.lane_sum(table[i]), table[i])
        for lane, sample in tile.samples():
            row = tile.tensor(job.values_gradient) + sample * job.values_width
            for i in loop(len(parameters)):
                row[i] = (table + i).scalars[lane]
            for gradient, cell in tile.cells("adjoint", "values", lane, row + len(parameters)):
                gradient[0] = cell[0]


def _replay(tile: Tile, coupling: Coupling, start: Value, count: Value) -> None:
    """Fill the tape with `count` steps from the checkpoint at step `start`."""
    job = tile.job
    for saved, cell in tile.checkpoints(start // CHECKPOINT_STEPS):
        cell[0] = saved[0]
    prime(tile, constant(0))
    for taped in loop(count):
        frame, substep = (start + taped) // job.substeps, (start + taped) % job.substeps
        with when(taped.equals(0) | (substep.equals(0) & (frame < job.input_frames))):
            tile.feed(frame)
        advance(tile, coupling, taped)


def _inject(tile: Tile, done: Value) -> None:
    """Add the gradients of the results that were due after `done` frames."""
    for gradient, cell in tile.results("adjoint", done):
        cell[0] += gradient[0]


def _flush_inputs(tile: Tile, frame: Value) -> None:
    """Move the gradient that has gathered on the inputs into a frame of its tensor."""
    job = tile.job
    for lane, sample in tile.samples():
        row = (
            tile.tensor(job.input_gradient) + (sample * job.input_frames + frame) * job.input_width
        )
        for gradient, cell in tile.cells("adjoint", "input", lane, row):
            gradient[0], cell[0] = cell[0], 0


def _pull_back(tableau: Tableau, cause: int, row: Array, stages: Mapping[int, Value]) -> Value:
    """The gradient of a step's cause, from those of its end (in `row`) and of x in later stages."""
    forms = [(tableau.speeds[-1], row[V]), (tableau.shifts[-1], row[X])]
    forms += [(tableau.shifts[stage], gradient) for stage, gradient in stages.items()]
    return dot((form[cause], gradient) for form, gradient in forms if cause in form)


def _backward_step(tile: Tile, coupling: Coupling, taped: Value, totals: dict[str, Array]) -> None:
    """Turn the gradient of a step's end into that of its start."""
    passes, together = tile.layout.passes, tile.layout.together
    for site in tile.sites():
        rows, tableaus = tile.rows("adjoint", site), tile.coefficients(site).tableau
        for node in tile.layout.nodes[site.central]:
            _send(tableaus[node.rates], rows[node.name], passes[-1], {})

    for stages in reversed(passes):
        for site, arrivals in coupling.arrivals():
            rows, tape = tile.rows("adjoint", site), tile.tape(taped, site)
            nodes, tableaus = tile.layout.nodes[site.central], tile.coefficients(site).tableau
            if tile.layout.value_gradients:
                for i, arrival in enumerate(arrivals):
                    stage = {item: Stored(place + stages[i]) for item, place in tape.items()}
                    sent = {node.name: rows[node.name][SENT + i] for node in nodes}
                    _gather_values(tile, site, arrival, stage, sent, totals)
            name = NOISE if site.central else RECEPTOR
            rows[name][X] += _total(arrival.drives[name] for arrival in arrivals)

            for node in nodes:
                row, tableau = rows[node.name], tableaus[node.rates]
                by_x = {s: arrival.drives[node.name] for s, arrival in zip(stages, arrivals)}
                if node.q:
                    by_x = {s: g * tape["by_x", node.name][s] for s, g in by_x.items()}
                if stages != passes[0]:
                    row[KEPT], row[KEPT + 1] = by_x.values()
                    _send(tableau, row, passes[0], by_x)
                    continue
                later = range(len(stages), tile.layout.stages)
                by_x |= {s: row[KEPT + i] for i, s in enumerate(later)}
                drives = [row[SENT + i] for i in together]
                drives += [_pull_back(tableau, 1 + s, row, {}) for s in later]
                x = row[X] + (_total(by_x.values()) - _total(drives))
                row[X], row[V] = x, _pull_back(tableau, 0, row, by_x)
        if tile.layout.dense:
            with when(tile.job.matrix_gradient > 0):
                _gather_matrix(tile, coupling, taped, stages[0])


def _total(values: Iterable[Value]) -> Value:
    return reduce(add, values)


def _send(
    tableau: Tableau, row: Array, stages: tuple[int, ...], later: Mapping[int, Value]
) -> None:
    """Have a node send the gradients of its drives in some stages, given those of x in `later`."""
    gradients = [_pull_back(tableau, 1 + stage, row, later) for stage in stages]
    for i, gradient in enumerate(gradients):
        row[SENT + i] = gradient


def _gather_values(
    tile: Tile,
    site: Site,
    arrival: Arrival,
    stage: Mapping[tuple[str, str], Value],
    sent: dict[str, Value],
    shared: dict[str, Array],
) -> None:
    """Add one taped stage's share to the gradients of the weights, q and rates."""
    coefficients, own = tile.coefficients(site), tile.channel_values("adjoint", site)
    products: dict[tuple[str, bool], list[tuple[Value, Value]]] = defaultdict(list)

    for i, term in enumerate(tile.layout.terms):
        if not isinstance(term.weight, str):
            continue
        key, scale = (term.weight, term.per_channel), tile.scale[term.scale]
        if term.summed and term.per_channel:
            if term.target in sent:
                products[key].append((sent[term.target] * scale, stage["sum", term.source]))
        elif i in arrival.signals:
            products[key].append((arrival.signals[i] * scale, stage["out", term.source]))
    for node in tile.layout.nodes[site.central]:
        if node.q:
            pair = arrival.drives[node.name], stage["by_q", node.name]
            products[node.q, node.q in own].append(pair)
        # A change da moves x'' as would a change of the drive by da (b gap - speed) / (a b).
        scaled = sent[node.name] * coefficients.tableau[node.rates].inertia
        gap, speed = stage["gap", node.name], stage["speed", node.name]
        for rate, other in (node.rates, node.rates[::-1]):
            pair = scaled, fma(coefficients.value[other], gap, -speed)
            products[rate, rate in own].append(pair)
    for (name, per_channel), pairs in products.items():
        total = (own if per_channel else shared)[name]
        total[0] = dot(pairs, total[0])


def _gather_matrix(tile: Tile, coupling: Coupling, taped: Value, first: int) -> None:
    """Add a pass's outer products, of drive gradients and outputs, to the matrix gradient."""
    job, lanes, stages = tile.job, tile.layout.lanes, len(tile.layout.together)
    span = PANEL * lanes
    width = (job.channels + span - 1) // span * PANEL  # Vectors in a padded row of the gradient

    # The outputs, with lanes across channels whichever way they ran: [sample, stage, channel]
    outputs = tile.memory["outer"]
    for site in tile.groups():
        for i in range(stages):
            out = tile.tape(taped, site)["out", coupling.dense_target] + first + i
            with when(tile.across):
                outputs[i * width + site.group] = out[0]
            with when(job.across.equals(0)):
                for lane, _ in tile.samples():
                    (outputs + (stages * lane + i) * width).scalars[site.group] = out.scalars[lane]

    gradient, drives = Array(job.matrix_gradient, tile.vector), coupling.operands()[0].scalars
    pitch = where(tile.across, 1, lanes)
    for row in loop(job.channels, 0, 2):
        for panel in loop(width, 0, PANEL):
            rows = [gradient + ((row + r) * width + panel) for r in (0, 1)]
            block_product(
                tile,
                [[start + k for k in range(PANEL)] for start in rows],
                stages * tile.count,
                lambda r, j, row=row: tile.splat(
                    drives[j % stages * job.padded * lanes + (row + r) * pitch + j // stages]
                ),
                lambda k, j, panel=panel: outputs[j * width + panel + k],
                add=True,
            )
