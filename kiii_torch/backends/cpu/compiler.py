"""Turn a layout into LLVM instructions, and have Numba's code generator compile them.

A kernel is named by a hash of its instructions, the processor and the compiler's version. So the
cache cannot return the kernel of another wiring or release, whatever became of the source files.
"""

import ctypes
import gc
import hashlib
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import llvmlite
import numba
from llvmlite import binding, ir
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from kiii_torch.backends.cpu import disk_cache
from kiii_torch.backends.cpu.backward import differentiate
from kiii_torch.backends.cpu.forward import integrate
from kiii_torch.backends.cpu.layout import Job, Layout
from kiii_torch.backends.cpu.simd import INT, Array, Value, emitting
from kiii_torch.backends.cpu.tile import Tile

_SIGNATURE = ir.FunctionType(ir.VoidType(), [INT.as_pointer(), ir.DoubleType()])
_Entry = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_double)

Kernel = Callable[[bytes, float], None]
"""A compiled function of some 64-bit integers and a float. It releases the GIL."""

_libraries: dict[str, Any] = {}  # The machine code of each kernel that this process has loaded


@cache
def _features() -> list[str]:
    """The features of the processor that Numba compiles for."""
    return cpu_target.target_context.codegen().magic_tuple()[2].split(",")


@cache
def vector_bytes() -> int:
    """The width of the vectors to use."""
    return 64 if "+avx512f" in _features() else 32


@cache
def has_table_lookup() -> bool:
    """Whether the processor has the instruction behind `simd.look_up`."""
    return "+avx2" in _features() or "+avx512f" in _features()


@contextmanager
def _garbage_collection_paused() -> Iterator[None]:
    """Emitting makes so many objects that collections, which find nothing, take half its time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@_garbage_collection_paused()
def _instructions(emit: Callable[[Array, Value], None]) -> str:
    """The LLVM module that `emit` writes, as text. Its one function is called "kernel"."""
    module = cpu_target.target_context.create_module("kiii_torch")
    function = ir.Function(module, _SIGNATURE, "kernel")
    builder = ir.IRBuilder(function.append_basic_block())
    address, number = map(Value, function.args)
    with emitting(builder):
        emit(Array(address, INT), number)
    builder.ret_void()
    return str(module)


def _load_or_compile(codegen: Any, name: str, instructions: str) -> Any:
    if stored := disk_cache.read(name):
        return codegen.unserialize_library(pickle.loads(stored))
    module = binding.parse_assembly(instructions)
    module.get_function("kernel").name = name
    library = codegen.create_library(name)
    library.enable_object_caching()
    library.add_llvm_module(module)
    library.finalize()
    disk_cache.write(name, pickle.dumps(library.serialize_using_object_code()))
    return library


def compile_function(emit: Callable[[Array, Value], None]) -> Kernel:
    """Compile what `emit` does with its two arguments: an array of integers, and a float64."""
    with global_compiler_lock:
        codegen, instructions = cpu_target.target_context.codegen(), _instructions(emit)
        compiler = codegen.magic_tuple(), numba.__version__, llvmlite.__version__, numba.config.OPT
        name = "kiii_" + hashlib.sha256(f"{compiler}{instructions}".encode()).hexdigest()[:32]
        if name not in _libraries:
            _libraries[name] = _load_or_compile(codegen, name, instructions)
        return _Entry(_libraries[name].get_pointer_to_function(name))


@cache
def compile_kernel(layout: Layout) -> Kernel:
    """The kernel for a layout. It takes the fields of a `Job`, and the step in ms."""

    def emit(fields: Array, step: Value) -> None:
        job = Job(*(fields[i] for i in range(len(Job._fields))))
        for tile in Tile.each(layout, job, step):
            (differentiate if layout.backward else integrate)(tile)

    return compile_function(emit)
