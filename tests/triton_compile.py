"""Compile the Triton kernels for a GPU that need not be there, and see what comes out.

Run as a script, this prints the figures of docs/gpu.md for the installed version of Triton.
"""

import re
import subprocess
import tempfile
from itertools import product
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import create_function_from_signature

from kiii_torch import KIII
from kiii_torch.backends.cuda import launch
from kiii_torch.backends.system import Run


class Compiled(NamedTuple):
    """A kernel's PTX, a thread's registers and spilled bytes, and a program's shared bytes."""

    ptx: str
    registers: int
    spilled: int
    shared: int


def plan(net, backward, resumed):
    """The launch for a network, with the gradients of the parameters if some are trainable."""
    system, values = net.system, net.packed_values()
    inputs, state = values.new_zeros(8, 1, net.channels), values.new_zeros(8, 2, system.nodes)
    phases = torch.zeros(8, dtype=torch.int64) if resumed else None
    tensors = inputs, state, values, *net.packed_matrices(values.dtype), None, phases
    run = Run(*tensors, system.encode(), net.method, net.wiring.output, 300, 1)
    with patch.object(launch, "INTERPRETED", True):  # This lets it plan with CPU tensors.
        forward = launch.plan_forward(run, keep=True)
        if not backward:
            return forward
        results = (forward.arguments[name] for name in ("checkpoints", "trace", "final"))
        return launch.plan_backward(run, *results, bool(net.trainable), bool(system.matrices))


def compile_kernel(net, architecture, backward=False, resumed=False):
    """Compile a network's kernel, specialised as it would be by a real launch."""
    kernel, _, arguments = plan(net, backward, resumed)
    target = GPUTarget("cuda", architecture, 32)
    backend = make_backend(target)
    bind = create_function_from_signature(kernel.signature, kernel.params, backend)
    options, signature, constants, hints = kernel._pack_args(backend, arguments, *bind(**arguments))
    compiled = triton.compile(ASTSource(kernel, signature, constants, hints), target, vars(options))
    with tempfile.TemporaryDirectory() as folder:
        cubin = Path(folder, "kernel.cubin")
        cubin.write_bytes(compiled.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", cubin]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    registers, stack = map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())
    spilled = stack if stack and "STL" in compiled.asm["sass"] else 0  # A stack can lie unused.
    return Compiled(compiled.asm["ptx"], registers, spilled, compiled.metadata.shared)


if __name__ == "__main__":
    for channels, dtype in product((64, 256, 1024), (torch.float32, torch.float64)):
        net = KIII(channels, plastic=True, trainable=["a"]).to(dtype)
        for backward in (False, True):
            _, *figures = compile_kernel(net, 90, backward)
            name = f"{channels} channels, {dtype}, {'backward' if backward else 'forward'}"
            print("{}: {} registers, {} bytes spilled, {} shared".format(name, *figures))
