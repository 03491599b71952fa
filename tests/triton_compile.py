"""Compile the Triton kernels for a GPU that need not be there, and see what comes out."""

import re
import subprocess
import tempfile
from pathlib import Path

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import create_function_from_signature


def compile_launch(launch, architecture):
    """The PTX of a launch, specialised as a real one would be, and the bytes that it spills."""
    kernel, target = launch.kernel, GPUTarget("cuda", architecture, 32)
    backend, arguments = make_backend(target), dict(launch.arguments)
    bind = create_function_from_signature(kernel.signature, kernel.params, backend)
    options, signature, constants, hints = kernel._pack_args(backend, arguments, *bind(**arguments))
    compiled = triton.compile(ASTSource(kernel, signature, constants, hints), target, vars(options))
    with tempfile.TemporaryDirectory() as folder:
        cubin = Path(folder, "kernel.cubin")
        cubin.write_bytes(compiled.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", cubin]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    stack = int(re.search(r"STACK:(\d+)", usage)[1])
    return compiled.asm["ptx"], stack
