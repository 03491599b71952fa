"""The compiled form of `pooling.pool`, for float32 on the CPU."""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np
import torch
from llvmlite import ir
from torch import Tensor

from kiii_torch.backends.cpu import simd
from kiii_torch.backends.cpu.compiler import Kernel, compile_function, vector_bytes
from kiii_torch.backends.cpu.threads import run_all


def pool(totals: Tensor, points: Sequence[Tensor], normals: Tensor, lengths: Tensor) -> None:
    """Update `totals`. The shapes have been checked, and no length exceeds the frames."""
    points = [x if x.stride(2) == 1 else x.contiguous() for x in points]
    tensors = [x.contiguous() for x in (totals, normals, lengths)]
    shared = [points[0].shape[2], *(x.data_ptr() for x in tensors)]
    shared += [item for x in points for item in (x.data_ptr(), *x.stride()[:2])]
    kernel, threads = _kernel(len(points), len(normals)), min(torch.get_num_threads(), len(totals))

    def task(thread: int) -> None:
        job = np.array([len(totals) * (thread + i) // threads for i in (0, 1)] + shared, np.int64)
        kernel(job.tobytes(), 0)

    run_all([partial(task, thread) for thread in range(threads)], lambda: None, long=False)
    totals.copy_(tensors[0])


@cache
def _kernel(coordinates: int, planes: int) -> Kernel:
    return compile_function(lambda job, _: _emit(job, coordinates, planes))


def _emit(job: simd.Array, coordinates: int, planes: int) -> None:
    """The lanes are units. As many planes as fit the registers share one pass over the frames."""
    real, lanes = ir.FloatType(), vector_bytes() // 4
    vector, together, units = ir.VectorType(real, lanes), range(lanes // 4), job[2]
    totals, normals = simd.Array(job[3], real), simd.Array(job[4], real)
    sources = [
        (simd.Array(job[i], real), job[i + 1], job[i + 2]) for i in range(6, 6 + 3 * coordinates, 3)
    ]
    running = simd.Array.local(vector, 2 * len(together))
    for sample in simd.loop(job[1], job[0]):
        length = simd.Array(job[5], simd.INT)[sample]
        for unit in simd.loop(units, 0, lanes):
            for first in simd.loop(planes, 0, len(together)):
                rows = [
                    (2 * sample + kind) * planes + first + i for i in together for kind in (0, 1)
                ]
                places = [(totals + (row * units + unit)).vectors(vector) for row in rows]
                rows = [
                    (first + i) * (coordinates + 1) + j
                    for i in together
                    for j in range(coordinates + 1)
                ]
                weights = [(normals + (row * units + unit)).vectors(vector)[0] for row in rows]
                for i, place in enumerate(places):
                    running[i] = place[0]
                for frame in simd.loop(length):
                    point = [
                        (x + (sample * a + frame * b + unit)).vectors(vector)[0]
                        for x, a, b in sources
                    ]
                    for i in together:
                        *normal, offset = weights[i * (coordinates + 1) :][: coordinates + 1]
                        height = simd.dot(zip(point, normal), offset)
                        running[2 * i] = simd.maximum(height, running[2 * i])
                        running[2 * i + 1] += simd.minimum(simd.maximum(height, 0), 1)
                for i, place in enumerate(places):
                    place[0] = running[i]
