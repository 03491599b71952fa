"""Tuples of tensors, which Triton keeps in registers and cannot change in place.

Triton's compile time grows with the number of loads and stores in the source times the square of
the kernel's size. A tuple is therefore loaded or stored in an ordinary loop, with `assign` or
`select`. LLVM then unrolls the loop and removes the choices, so that they cost nothing to run.

Pass these functions flat tuples only. Triton 3.6 tells the versions of a function apart by the
tensors that it is given and not by their nesting, so it could reuse the wrong one.
"""

import triton
import triton.language as tl


@triton.jit
def zeros(like, COUNT: tl.constexpr):
    """A tuple of COUNT tensors of zeros."""
    zero, result = tl.full(like.shape, 0, like.dtype), ()
    for _ in tl.static_range(COUNT):
        result += (zero,)
    return result


@triton.jit
def replace(items, INDEX: tl.constexpr, item):
    """A tuple with the item at a compile-time index replaced."""
    return items[:INDEX] + (item,) + items[INDEX + 1 :]


@triton.jit
def add_at(items, INDEX: tl.constexpr, amount):
    """A tuple with an amount added to the item at a compile-time index."""
    return replace(items, INDEX, items[INDEX] + amount)


@triton.jit
def assign(items, index, item):
    """A tuple with the item at a run-time index replaced."""
    result = ()
    for i in tl.static_range(len(items)):
        result += (tl.where(index == i, item, items[i]),)
    return result


@triton.jit
def select(items, index):
    """The item at a run-time index."""
    result = items[0]
    for i in tl.static_range(1, len(items)):
        result = tl.where(index == i, items[i], result)
    return result
