"""TF32 on a machine that has none."""

from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import TorchDispatchMode

PRODUCTS = {"mm": 0, "bmm": 0, "mv": 0, "addmm": 1, "baddbmm": 1}  # The first factor's position


def tf32_is_on():
    matmul = torch.backends.cuda.matmul
    if hasattr(torch.backends.mkldnn, "matmul"):
        return matmul.fp32_precision == "tf32"
    return matmul.allow_tf32


class _Emulation(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        first, args = PRODUCTS.get(op.overloadpacket.__name__.rstrip("_")), list(args)
        if first is not None and args[first].dtype == torch.float32 and tf32_is_on():
            for i in (first, first + 1):
                args[i] = (args[i].view(torch.int32) & -(2**13)).view(torch.float32)
        return op(*args, **(kwargs or {}))


@contextmanager
def matmul_precision(setting):
    torch.set_float32_matmul_precision(setting)
    try:
        yield
    finally:
        torch.set_float32_matmul_precision("highest")


@contextmanager
def emulated_tf32():
    """Turn TF32 on, and keep 11 bits of the factors of each product that runs while it is on."""
    with matmul_precision("high"), _Emulation():
        yield


def tf32_backend(graph, _):
    """A back end for torch.compile, whose graphs run with emulated TF32 if that is on."""

    def run(*inputs):
        with _Emulation():
            return graph(*inputs)

    return run
