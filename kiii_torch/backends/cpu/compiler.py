"""Have Numba compile a kernel for a layout, and keep it in Numba's cache on disk."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import NativeValue, intrinsic, models, register_model, unbox

from kiii_torch.backends.cpu.backward import differentiate
from kiii_torch.backends.cpu.forward import integrate
from kiii_torch.backends.cpu.layout import Job, Layout
from kiii_torch.backends.cpu.simd import Value, emitting
from kiii_torch.backends.cpu.tile import Tile


@cache
def vector_bytes() -> int:
    """The width of the vectors to use on the processor that Numba compiles for."""
    _, _, features = cpu_target.target_context.codegen().magic_tuple()
    return 64 if "+avx512f" in features else 32


class _LayoutType(types.Opaque):
    """A layout as a Numba type, so that Numba specialises and caches by it."""

    def __init__(self, layout: Layout) -> None:
        # Numba's cache watches only this file. The digest makes it watch the rest of the kernel.
        here = Path(__file__).parent
        sources = b"".join(
            map(Path.read_bytes, [*sorted(here.glob("*.py")), here.parent / "system.py"])
        )
        digest = hashlib.sha256(repr(layout).encode() + sources).hexdigest()[:24]
        super().__init__(f"layout_{digest}")


_layouts: dict[_LayoutType, Layout] = {}
register_model(_LayoutType)(models.OpaqueModel)
unbox(_LayoutType)(lambda kind, obj, c: NativeValue(c.context.get_dummy_value()))


@intrinsic
def _emit(typing: Any, kind: Any, job: Any, step: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        layout = _layouts[kind]
        with emitting(builder):
            fields = Job(*map(Value, cgutils.unpack_tuple(builder, arguments[1])))
            for tile in Tile.each(layout, fields, Value(arguments[2])):
                (differentiate if layout.backward else integrate)(tile)
        return context.get_dummy_value()

    return types.none(kind, job, step), generate


@numba.njit(nogil=True, no_cfunc_wrapper=True)
def _kernel(layout: None, job: Job, step: float) -> None:
    _emit(layout, job, step)


with suppress(RuntimeError):  # With no writable folder, each process compiles for itself.
    _kernel.enable_caching()


def compile_kernel(layout: Layout) -> Callable[[Job, float], None]:
    """The kernel for a layout. It takes a job and the step in ms, and releases the GIL."""
    kind = _LayoutType(layout)
    _layouts[kind] = layout
    entry = _kernel.compile((kind, numba.typeof((0,) * len(Job._fields)), types.float64))
    return lambda job, step: entry(None, job, step)
