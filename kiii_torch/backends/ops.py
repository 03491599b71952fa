"""The fused back ends as ``torch.library`` ops, with their autograd, shape and vmap rules."""

from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from kiii_torch import torch_private
from kiii_torch.backends import checks
from kiii_torch.backends.system import Run

_MODULES = {"numba": "kiii_torch.backends.cpu", "triton": "kiii_torch.backends.cuda"}
_TENSORS, _FIELDS = 7, len(Run._fields)  # A run is seven tensors, and then its settings.
_RUN = (
    "Tensor inputs, Tensor state, Tensor values, Tensor? entries, Tensor? indices, "
    "Tensor? lengths, Tensor? phases, str encoded, str method, str record, SymInt frames, "
    "SymInt stride, str backend"
)

# torch.library.custom_op would import the whole compiler on its first call.
_library = torch.library.Library("kiii_torch", "FRAGMENT")
_library.define(
    f"integrate({_RUN}, bool keep) -> (Tensor, Tensor, Tensor)", tags=torch.Tag.pt2_compliant_tag
)
_library.define(
    f"integrate_backward({_RUN}, Tensor checkpoints, Tensor trace, Tensor final, bool by_values, "
    "bool by_entries) -> (Tensor, Tensor, Tensor, Tensor)",
    tags=torch.Tag.pt2_compliant_tag,
)
_forward_op = torch.ops.kiii_torch.integrate.default
_backward_op = torch.ops.kiii_torch.integrate_backward.default


@cache
def _module(backend: str) -> ModuleType:
    return import_module(_MODULES[backend])


def _under_torch_func() -> bool:
    return not torch.compiler.is_compiling() and torch_private.torch_func_active()


def _split(arguments: Sequence[Any]) -> tuple[Any, ...]:
    return Run(*arguments[:_FIELDS]), *arguments[_FIELDS:]


def _refuse(what: str) -> NotImplementedError:
    return NotImplementedError(
        f"The fused back ends have no {what}. Build the network with backend='torchdiffeq'."
    )


def _forward(*arguments: Any) -> tuple[Tensor, ...]:
    run, backend, keep = _split(arguments)
    if torch_private.forward_mode_active():  # torch would take the tangents to be zero.
        raise _refuse("forward-mode derivative")
    checks.before(run)
    trace, final, checkpoints = _module(backend).forward(run, keep)
    checks.after(run, final)
    return trace, final, checkpoints


def _backward(*arguments: Any) -> tuple[Tensor, ...]:
    run, backend, checkpoints, *rest = _split(arguments)
    if torch_private.forward_mode_active():
        raise _refuse("forward-mode derivative")
    module = _module(backend)
    if not checkpoints.shape[1]:  # As when a program that was exported for inference is trained
        checkpoints = module.forward(run, True)[2]
    return tuple(module.backward(run, checkpoints, *rest))


def _forward_shapes(*arguments: Any) -> tuple[Tensor, ...]:
    run, _, keep = _split(arguments)
    shapes = run.trace_shape, run.state.shape, run.checkpoint_shape(keep)
    return tuple(map(run.state.new_empty, shapes))


def _backward_shapes(*arguments: Any) -> tuple[Tensor, ...]:
    run, *_, by_values, by_entries = _split(arguments)
    values = run.state.shape[0], run.values.shape[1] if by_values else 0
    shapes = run.inputs.shape, run.state.shape, values, run.entries.shape if by_entries else (0,)
    return tuple(map(run.state.new_empty, shapes))


def _vmap_rule(op: Callable[..., tuple[Tensor, ...]]) -> Callable[..., Any]:
    """Fold the mapped axis into the batch; or loop, if each item has its own matrices."""
    shared = [Run._fields.index(name) for name in ("entries", "indices")]

    def rule(info: Any, axes: Sequence[int | None], *arguments: Any) -> Any:
        size = info.batch_size
        if any(axes[i] is not None for i in shared) or (op is _backward_op and arguments[-1]):
            items = [
                op(*(a if axis is None else a.select(axis, i) for a, axis in zip(arguments, axes)))
                for i in range(size)
            ]
            return tuple(map(torch.stack, zip(*items))), 0
        stacked = [
            (a.expand(size, *a.shape) if axis is None else a.movedim(axis, 0))
            if isinstance(a, Tensor) and i not in shared
            else None
            for i, (a, axis) in enumerate(zip(arguments, axes))
        ]
        batch = Run(*stacked[:_FIELDS]).state.shape[1]  # type: ignore[arg-type]
        folded = [
            a if s is None else s.expand(size, batch, *s.shape[2:]).flatten(0, 1)
            for a, s in zip(arguments, stacked)
        ]
        results = op(*folded)
        return (
            tuple(r.unflatten(0, (size, batch)) if r.ndim > 1 else r for r in results),
            tuple(0 if r.ndim > 1 else None for r in results),
        )

    return rule


# The ops have autograd rules of their own, but torch.func needs them as Functions.


class _Differentiate(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(*arguments: Any) -> tuple[Tensor, ...]:
        return _backward_op(*arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        raise _refuse("second derivative")


class _Integrate(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(*arguments: Any) -> tuple[Tensor, ...]:
        return _forward_op(*arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
        ctx.mark_non_differentiable(output[2])
        ctx.save_for_backward(*inputs[:_TENSORS], output[2])
        ctx.settings = inputs[_TENSORS:-1]

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        *tensors, checkpoints = ctx.saved_tensors
        _, _, by_values, by_entries, *others = ctx.needs_input_grad
        differentiate = _Differentiate.apply if _under_torch_func() else _backward_op
        inputs, state, values, entries = differentiate(
            *tensors, *ctx.settings, checkpoints, *gradients[:2], by_values, by_entries
        )
        values = values.sum_to_size(tensors[2].shape) if by_values else None
        return inputs, state, values, entries if by_entries else None, *(None for _ in others)


for _op, _impl, _shapes, _function in (
    (_forward_op, _forward, _forward_shapes, _Integrate),
    (_backward_op, _backward, _backward_shapes, _Differentiate),
):
    _library.impl(_op, _impl, "CompositeExplicitAutograd")
    torch.library.register_fake(_op, _shapes, lib=_library)
    torch.library.register_vmap(_op, _vmap_rule(_op), lib=_library)
    torch.library.register_autograd(
        _op, _function.backward, setup_context=_function.setup_context, lib=_library
    )


def wanted(run: Run) -> list[bool]:
    """Whether autograd follows a run's inputs, state, values and matrix entries."""
    tensors = run.inputs, run.state, run.values, run.entries
    return [torch.is_grad_enabled() and t is not None and t.requires_grad for t in tensors]


def integrate(run: Run, backend: str) -> tuple[Tensor, Tensor]:
    """The trace and the final state from a fused back end, open to autograd."""
    keep = torch.is_grad_enabled() and any(wanted(run))
    op = _Integrate.apply if _under_torch_func() else _forward_op
    if not (keep or torch_private.ops_are_intercepted()):
        ordinary = type(run.inputs) is type(run.state) is type(run.values) is Tensor
        if ordinary and not run.state.is_meta:
            op = _forward  # Nothing needs to see the op, and the dispatcher is slow.
    trace, final, _ = op(*run, backend, keep)
    return trace, final
