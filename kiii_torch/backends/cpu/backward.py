"""The backward kernel: it replays the steps after each checkpoint onto a tape, and undoes them.

The buffer "adjoint" mirrors "primal". X and V hold the gradients of the state, nodes send the
gradients of their drives along the reversed links, and KEPT holds those of x in a second pass.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import reduce
from operator import add

from kiii_torch.backends.cpu import products
from kiii_torch.backends.cpu.drives import Incoming, Links
from kiii_torch.backends.cpu.forward import advance, operand_row, send_first_stages
from kiii_torch.backends.cpu.layout import KEPT, SENT, TapeKey, V, X, weighted_first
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
from kiii_torch.backends.cpu.tableau import Tableau
from kiii_torch.backends.cpu.team import running
from kiii_torch.backends.cpu.tile import Site, Tile
from kiii_torch.backends.system import CHECKPOINT_STEPS
from kiii_torch.wiring import NOISE, RECEPTOR


def differentiate(tile: Tile) -> None:
    """Write a tile's gradients, given those of its trace and its final state."""
    job, parameters = tile.job, tile.layout.wiring.parameters
    forward, reverse = Links(tile, "primal"), Links(tile, "adjoint")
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
                    _add_result_gradients(tile, frame + 1)
                _backward_step(tile, reverse, taped, totals)
                with when(substep.equals(0) & (frame < job.input_frames)):
                    _write_input_gradients(tile, frame)
            with when(job.matrix_gradients > 0):
                for term in tile.layout.products:
                    products.add_gradient(tile, term, count * tile.layout.stages)
    _add_result_gradients(tile, constant(0))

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


def _replay(tile: Tile, links: Links, start: Value, count: Value) -> None:
    """Fill the tape with `count` steps from the checkpoint at step `start`."""
    job = tile.job
    for saved, cell in tile.checkpoints(start // CHECKPOINT_STEPS):
        cell[0] = saved[0]
    send_first_stages(tile, links, constant(0))
    for taped in loop(count):
        frame, substep = (start + taped) // job.substeps, (start + taped) % job.substeps
        with when(taped.equals(0) | (substep.equals(0) & (frame < job.input_frames))):
            links.load_inputs(frame, operand_row(tile, taped, tile.layout.passes[0]))
        advance(tile, links, taped)


def _add_result_gradients(tile: Tile, done: Value) -> None:
    """Add the gradients of the results that were due after `done` frames."""
    for gradient, cell in tile.results("adjoint", done):
        cell[0] += gradient[0]


def _write_input_gradients(tile: Tile, frame: Value) -> None:
    """Move the gradient that has gathered on the inputs into a frame of its tensor."""
    job = tile.job
    for lane, sample in tile.samples():
        row = (
            tile.tensor(job.input_gradient) + (sample * job.input_frames + frame) * job.input_width
        )
        for gradient, cell in tile.cells("adjoint", "input", lane, row):
            gradient[0], cell[0] = cell[0], 0


def _pull_back(tableau: Tableau, variable: int, row: Array, stages: Mapping[int, Value]) -> Value:
    """A step variable's gradient, from those of the end (in `row`) and of x in later stages."""
    forms = [(tableau.speeds[-1], row[V]), (tableau.shifts[-1], row[X])]
    forms += [(tableau.shifts[stage], gradient) for stage, gradient in stages.items()]
    return dot((form[variable], gradient) for form, gradient in forms if variable in form)


def _backward_step(tile: Tile, links: Links, taped: Value, totals: dict[str, Array]) -> None:
    """Turn the gradient of a step's end into that of its start."""
    passes, together = tile.layout.passes, tile.layout.together
    for site in tile.sites():
        rows, tableaus = tile.rows("adjoint", site), tile.coefficients(site).tableau
        for node in tile.nodes(site):
            _send(tableaus[node.rates], rows[node.name], passes[-1], {})
        links.publish(site, operand_row(tile, taped, passes[-1]))

    for stages in reversed(passes):
        for site, incoming in links.incoming(operand_row(tile, taped, stages)):
            rows, tape = tile.rows("adjoint", site), tile.tape(taped, site)
            nodes, tableaus = tile.nodes(site), tile.coefficients(site).tableau
            if tile.layout.value_gradients:
                for i, received in enumerate(incoming):
                    stage = {item: Stored(place + stages[i]) for item, place in tape.items()}
                    sent = {node.name: rows[node.name][SENT + i] for node in nodes}
                    _add_value_gradients(tile, site, received, stage, sent, totals)
            name = NOISE if site.central else RECEPTOR
            rows[name][X] += _total(received.drives[name] for received in incoming)

            for node in nodes:
                row, tableau = rows[node.name], tableaus[node.rates]
                by_x = {s: received.drives[node.name] for s, received in zip(stages, incoming)}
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
            if stages != passes[0]:
                links.publish(site, operand_row(tile, taped, passes[0]))


def _total(values: Iterable[Value]) -> Value:
    return reduce(add, values)


def _send(
    tableau: Tableau, row: Array, stages: tuple[int, ...], later: Mapping[int, Value]
) -> None:
    """Have a node send the gradients of its drives in some stages, given those of x in `later`."""
    gradients = [_pull_back(tableau, 1 + stage, row, later) for stage in stages]
    for i, gradient in enumerate(gradients):
        row[SENT + i] = gradient


def _add_value_gradients(
    tile: Tile,
    site: Site,
    received: Incoming,
    stage: Mapping[TapeKey, Value],
    sent: dict[str, Value],
    shared: dict[str, Array],
) -> None:
    """Add one taped stage's share to the gradients of the weights, q and rates."""
    coefficients, own = tile.coefficients(site), tile.channel_values("adjoint", site)
    pairs_of: dict[tuple[str, bool], list[tuple[Value, Value]]] = defaultdict(list)

    for i, term in enumerate(tile.layout.terms):
        if not isinstance(term.weight, str):
            continue
        key, scale = (term.weight, term.per_channel), tile.scale[term.scale]
        if weighted_first(term):
            if term.target in sent:
                pairs_of[key].append((sent[term.target] * scale, stage["signal", i]))
        elif i in received.signals:
            pairs_of[key].append((received.signals[i] * scale, stage["out", term.source]))
    for node in tile.nodes(site):
        if node.q:
            pair = received.drives[node.name], stage["by_q", node.name]
            pairs_of[node.q, node.q in own].append(pair)
        # A change da moves x'' as would a change of the drive by da (b residual - speed) / (a b).
        scaled = sent[node.name] * coefficients.tableau[node.rates].inertia
        residual, speed = stage["residual", node.name], stage["speed", node.name]
        for rate, other in (node.rates, node.rates[::-1]):
            pair = scaled, fma(coefficients.value[other], residual, -speed)
            pairs_of[rate, rate in own].append(pair)
    for (name, per_channel), pairs in pairs_of.items():
        total = (own if per_channel else shared)[name]
        total[0] = dot(pairs, total[0])
