"""The backward kernel: it replays the steps after each checkpoint onto a tape, and undoes them.

The bank "adjoint" mirrors the forward one. X and V hold the gradients of the state, nodes send the
gradients of their drives along the reversed links, and KEPT holds those of x in stages 2 and 3.
"""

from collections.abc import Mapping

from kiii_torch.backends.cpu.coupling import PAIR, Arrival, Coupling, block_product
from kiii_torch.backends.cpu.forward import advance, prime
from kiii_torch.backends.cpu.layout import KEPT, PANEL, SENT, V, X
from kiii_torch.backends.cpu.node import Tableau
from kiii_torch.backends.cpu.simd import (
    Array,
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
                _retreat(tile, reverse, taped, totals)
                with when(substep.equals(0) & (frame < job.input_frames)):
                    _flush_inputs(tile, frame)
    _inject(tile, constant(0))

    for lane, sample in tile.samples():
        for column, cell in tile.cells("adjoint", "state", lane):
            tile.tensor(job.initial)[sample * job.state_width + column] = cell[0]
    if tile.layout.value_gradients:
        for i in loop(len(parameters)):
            table[i] = where(tile.across, tile.lane_sum(table[i]), table[i])
            for lane, sample in tile.samples():
                gradient = (table + i).scalars[lane]
                tile.tensor(job.values_gradient)[sample * len(parameters) + i] = gradient


def _replay(tile: Tile, coupling: Coupling, start: Value, count: Value) -> None:
    """Fill the tape with `count` steps from the checkpoint at step `start`."""
    job = tile.job
    for lane, sample in tile.samples():
        for column, cell in tile.cells("bank", "state", lane):
            cell[0] = tile.checkpoint(sample, start // CHECKPOINT_STEPS)[column]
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
        for column, cell in tile.cells("adjoint", "input", lane):
            row[column], cell[0] = cell[0], 0


def _pull_back(tableau: Tableau, cause: int, row: Array, stages: Mapping[int, Value]) -> Value:
    """The gradient of a step's cause, from those of its end (in `row`) and of x in later stages."""
    forms = [(tableau.speeds[4], row[V]), (tableau.shifts[4], row[X])]
    forms += [(tableau.shifts[stage], gradient) for stage, gradient in stages.items()]
    return dot((form[cause], gradient) for form, gradient in forms if cause in form)


def _retreat(tile: Tile, coupling: Coupling, taped: Value, totals: dict[str, Array]) -> None:
    """Turn the gradient of a step's end into that of its start."""
    for site in tile.sites():
        rows = tile.rows("adjoint", site)
        for node in tile.layout.nodes[site.central]:
            row, tableau = rows[node.name], tile.tableau[node.rates]
            row[SENT], row[SENT + 1] = (_pull_back(tableau, cause, row, {}) for cause in (3, 4))

    for first in (2, 0):
        for site, arrivals in coupling.arrivals():
            rows, tape = tile.rows("adjoint", site), tile.tape(taped, site)
            if tile.layout.value_gradients:
                for i, arrival in enumerate(arrivals):
                    stage = {item: place[first + i] for item, place in tape.items()}
                    sent = {n.name: rows[n.name][SENT + i] for n in tile.layout.nodes[site.central]}
                    _gather_values(tile, site, arrival, stage, sent, totals)
            name = NOISE if site.central else RECEPTOR
            rows[name][X] += arrivals[0].drives[name] + arrivals[1].drives[name]

            for node in tile.layout.nodes[site.central]:
                row, tableau = rows[node.name], tile.tableau[node.rates]
                stages = {first + i: arrivals[i].drives[node.name] for i in PAIR}
                if node.q:
                    stages = {s: g * tape["by_x", node.name][s] for s, g in stages.items()}
                if first:
                    row[KEPT], row[KEPT + 1] = stages.values()
                    row[SENT], row[SENT + 1] = (_pull_back(tableau, c, row, stages) for c in (1, 2))
                else:
                    stages |= {2: row[KEPT], 3: row[KEPT + 1]}
                    drives = [row[SENT + i] for i in PAIR]
                    drives += [_pull_back(tableau, cause, row, {}) for cause in (3, 4)]
                    x = row[X] + (sum(stages.values()) - sum(drives))
                    row[X], row[V] = x, _pull_back(tableau, 0, row, stages)
        if tile.layout.dense:
            with when(tile.job.matrix_gradient > 0):
                _gather_matrix(tile, coupling, taped, first)


def _gather_values(
    tile: Tile,
    site: Site,
    arrival: Arrival,
    stage: dict[tuple[str, str], Value],
    sent: dict[str, Value],
    totals: dict[str, Array],
) -> None:
    """Add one taped stage's share to the gradients of the weights, q and rates."""

    def add(name: str, a: Value, b: Value) -> None:
        totals[name][0] = fma(a, b, totals[name][0])

    for i, signal in arrival.signals.items():
        term = tile.layout.terms[i]
        if isinstance(term.weight, str):
            add(term.weight, signal * tile.scale[term.scale], stage["out", term.source])
    for node in tile.layout.nodes[site.central]:
        if node.q:
            add(node.q, arrival.drives[node.name], stage["by_q", node.name])
        # A change da moves x'' as would a change of the drive by da (b gap - speed) / (a b).
        a, b = node.rates
        scaled = sent[node.name] * tile.inertia[node.rates]
        for rate, other in ((a, b), (b, a)):
            gap, speed = stage["gap", node.name], stage["speed", node.name]
            add(rate, scaled, fma(tile.value[other], gap, -speed))


def _gather_matrix(tile: Tile, coupling: Coupling, taped: Value, first: int) -> None:
    """Add two stages' outer products, of drive gradients and outputs, to the matrix gradient."""
    job, lanes = tile.job, tile.layout.lanes
    span = PANEL * lanes
    width = (job.channels + span - 1) // span * PANEL  # Vectors in a padded row of the gradient

    # The outputs, with lanes across channels whichever way they ran: [sample, stage, channel]
    outputs = tile.memory["outer"]
    for site in tile.groups():
        for i in PAIR:
            out = tile.tape(taped, site)["out", coupling.dense_target] + first + i
            with when(tile.across):
                outputs[i * width + site.group] = out[0]
            with when(job.across.equals(0)):
                for lane, _ in tile.samples():
                    (outputs + (2 * lane + i) * width).scalars[site.group] = out.scalars[lane]

    gradient, drives = Array(job.matrix_gradient, tile.vector), coupling.operands()[0].scalars
    pitch = where(tile.across, 1, lanes)
    for row in loop(job.channels, 0, 2):
        for panel in loop(width, 0, PANEL):
            block_product(
                tile,
                [[gradient + ((row + r) * width + panel + k) for k in range(PANEL)] for r in PAIR],
                2 * tile.count,
                lambda r, j, row=row: tile.splat(
                    drives[j % 2 * job.padded * lanes + (row + r) * pitch + j // 2]
                ),
                lambda k, j, panel=panel: outputs[j * width + panel + k],
                add=True,
            )
