"""Every use of torch's private API. A test names any part of it that a new torch has dropped."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import nn
from torch.autograd import forward_ad
from torch.utils import _pytree

Function = TypeVar("Function", bound=Callable[..., object])


def forward_mode_active() -> bool:
    """Whether forward-mode differentiation is under way."""
    return forward_ad._current_level >= 0


def torch_func_active() -> bool:
    """Whether the caller is inside a transform of ``torch.func``, such as vmap or grad."""
    return torch._C._are_functorch_transforms_active()


def ops_are_intercepted() -> bool:
    """Whether a compiler, a tracer, a transform, a dispatch mode or the profiler sees each op."""
    return (
        torch.compiler.is_compiling()
        or torch_func_active()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._is_tracing()
        or torch.autograd._profiler_enabled()
    )


def own_buffers(module: nn.Module) -> dict[str, Any]:
    """A module's buffers by name. This is ten times as fast to read as its attributes."""
    return module._buffers


def assume_constant_result(function: Function) -> Function:
    """``torch.compiler.assume_constant_result``, which would import the whole compiler."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def assume(condition: bool) -> None:
    """Tell the compiler a fact about a size that depends on data, and check it at run time."""
    torch._check(condition)


def register_named_tuple(kind: type, name: str) -> None:
    """Give a named tuple the name under which ``torch.export.save`` stores it."""
    _pytree._register_namedtuple(kind, serialized_type_name=name)


def library_path() -> str:
    """The file of torch's extension module, which is linked to its OpenMP runtime."""
    return str(torch._C.__file__)
