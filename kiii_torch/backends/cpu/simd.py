"""Vector arithmetic for Numba, which has no vector type of its own.

The kernels are ordinary Python functions that run once, while Numba compiles. Each operation on
a `Value` emits an instruction. So a Python ``for`` over the wiring unrolls and a Python ``if``
costs nothing, while `loop` and `when` are the loops and branches of the compiled code.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, Union

from llvmlite import ir
from numba.core import cgutils

INT, FLOAT32 = ir.IntType(64), ir.FloatType()
_INT32 = ir.IntType(32)
_builder: ContextVar[Any] = ContextVar("builder")

Operand = Union["Value", float]


def _is_x86(builder: ir.IRBuilder) -> bool:
    return builder.module.triple.startswith("x86_64")


def _element(kind: ir.Type) -> ir.Type:
    return kind.element if isinstance(kind, ir.VectorType) else kind


def _is_integer(kind: ir.Type) -> bool:
    return isinstance(_element(kind), ir.IntType)


def _lift(operand: Operand, kind: ir.Type) -> ir.Value:
    if isinstance(operand, Value):
        return operand.code
    number = int(operand) if _is_integer(kind) else float(operand)
    return ir.Constant(kind, [number] * kind.count if isinstance(kind, ir.VectorType) else number)


def _operator(integer: str, real: str, *prefix: str, swap: bool = False) -> Callable[..., "Value"]:
    def method(self: "Value", other: Operand) -> "Value":
        operands = [self.code, _lift(other, self.kind)]
        emit = getattr(_builder.get(), integer if _is_integer(self.kind) else real)
        return Value(emit(*prefix, *(reversed(operands) if swap else operands)))

    return method


class Value:
    """A number, or a vector of numbers, that the compiled code will hold."""

    def __init__(self, code: ir.Value) -> None:
        self.code, self.kind = code, code.type

    __add__ = __radd__ = _operator("add", "fadd")
    __mul__ = __rmul__ = _operator("mul", "fmul")
    __sub__, __rsub__ = _operator("sub", "fsub"), _operator("sub", "fsub", swap=True)
    __truediv__, __rtruediv__ = _operator("", "fdiv"), _operator("", "fdiv", swap=True)
    __floordiv__, __mod__ = _operator("udiv", ""), _operator("urem", "")
    __and__, __or__ = _operator("and_", ""), _operator("or_", "")
    __xor__ = _operator("xor", "")
    __lshift__, __rshift__ = _operator("shl", ""), _operator("lshr", "")
    __lt__ = _operator("icmp_signed", "fcmp_ordered", "<")
    __gt__ = _operator("icmp_signed", "fcmp_ordered", ">")
    equals = _operator("icmp_signed", "fcmp_ordered", "==")

    def __neg__(self) -> "Value":
        return Value(_builder.get().fneg(self.code))

    def __bool__(self) -> bool:
        raise TypeError("A Value is not known while compiling: branch on it with when().")

    def shuffle(self, lanes: Sequence[int]) -> "Value":
        """The vector of the given lanes."""
        order = ir.Constant(ir.VectorType(_INT32, len(lanes)), list(lanes))
        return Value(_builder.get().shuffle_vector(self.code, self.code, order))

    def lane(self, index: int) -> "Value":
        """The number in one lane."""
        return Value(_builder.get().extract_element(self.code, _INT32(index)))

    def splat(self, lanes: int) -> "Value":
        """This number in every lane."""
        empty = ir.Constant(ir.VectorType(self.kind, 1), None)
        first = _builder.get().insert_element(empty, self.code, _INT32(0))
        return Value(first).shuffle([0] * lanes)

    def cast(self, kind: ir.Type) -> "Value":
        """This number as a float of the given kind, which is no wider."""
        builder = _builder.get()
        return Value(
            (builder.sitofp if _is_integer(self.kind) else builder.fptrunc)(self.code, kind)
        )

    def shift_bits(self, places: int, width: int) -> "Value":
        """The floats, `width` bits each, whose bits are those of this vector shifted left."""
        builder, kind = _builder.get(), ir.VectorType(ir.IntType(width), self.kind.count)
        bits = builder.shl(builder.bitcast(self.code, kind), _lift(places, kind))
        return Value(builder.bitcast(bits, self.kind))


class Stored(Value):
    """A value that stays in memory and is loaded at each use, so that it holds no register."""

    def __init__(self, place: "Array") -> None:
        self.place, self.kind = place, place.kind

    @property
    def code(self) -> ir.Value:
        return self.place[0].code


def constant(number: float | Sequence[float], kind: ir.Type = INT) -> Value:
    """A number, or one number a lane, as a Value."""
    return Value(ir.Constant(kind, number) if isinstance(number, Sequence) else _lift(number, kind))


def where(condition: Value, yes: Operand, no: Operand) -> Value:
    """`yes` where the condition holds, and `no` elsewhere."""
    kind = next((operand.kind for operand in (yes, no) if isinstance(operand, Value)), INT)
    return Value(_builder.get().select(condition.code, _lift(yes, kind), _lift(no, kind)))


def minimum(a: Value, b: Operand) -> Value:
    """The smaller of the two."""
    return where(a < b, a, b)


def maximum(a: Value, b: Operand) -> Value:
    """The larger of the two."""
    return where(a > b, a, b)


def _call(name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    builder = _builder.get()
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def fma(a: Value, b: Operand, c: Operand) -> Value:
    """``a * b + c`` for vectors. Nothing else is fused, so equal code rounds equally anywhere."""
    name = f"llvm.fmuladd.v{a.kind.count}{a.kind.element.intrinsic_name}"
    return Value(_call(name, a.kind, a.code, _lift(b, a.kind), _lift(c, a.kind)))


def look_up(table: Value, index: Value) -> Value:
    """In each lane, the lane of `table` that the low bits of `index` name. It needs x86 float32."""
    kind = index.kind
    bits = _builder.get().bitcast(index.code, ir.VectorType(_INT32, kind.count))
    name = "llvm.x86.avx2.permps" if kind.count == 8 else "llvm.x86.avx512.permvar.sf.512"
    return Value(_call(name, kind, table.code, bits))


def in_step(values: Sequence[Value]) -> list[Value]:
    """The same values, but the compiler must compute all of them before it uses any.

    Left alone, LLVM finishes one chain of dependent instructions before it starts the next, to save
    registers, and the processor then waits for each result. This emits no instruction.
    """
    builder, count = _builder.get(), len(values)
    if count < 2 or not _is_x86(builder):
        return list(values)
    kinds = [value.kind for value in values]
    constraints = ",".join(["=v"] * count + [str(i) for i in range(count)])
    signature = ir.FunctionType(ir.LiteralStructType(kinds), kinds)
    call = builder.asm(signature, "", constraints, [value.code for value in values], False)
    for attribute in ("readnone", "nounwind", "willreturn"):
        set.add(call.attributes, attribute)
    return [Value(builder.extract_value(call, i)) for i in range(count)]


def gather(lanes: Sequence[tuple[Value, int] | None]) -> Value:
    """The vector of the given (vector, lane) pairs. It is 0 for each None, and after the last."""
    builder, kind = _builder.get(), next(pair[0].kind for pair in lanes if pair)
    result = _lift(0, kind)
    for i, pair in enumerate(lanes):
        if pair:
            result = builder.insert_element(result, pair[0].lane(pair[1]).code, _INT32(i))
    return Value(result)


def dot(pairs: Iterable[tuple[Value, Value]], start: Value | None = None) -> Value:
    """`start` plus the product of each pair, in order."""
    for a, b in pairs:
        start = a * b if start is None else fma(a, b, start)
    if start is None:
        raise ValueError("An empty sum needs a start.")
    return start


class Array:
    """Memory, read and written as items of one kind. ``array + i`` starts i items further on."""

    def __init__(self, address: Value, kind: ir.Type, align: int | None = None) -> None:
        builder = _builder.get()
        convert = builder.inttoptr if _is_integer(address.kind) else builder.bitcast
        self.pointer, self.kind, self.align = convert(address.code, kind.as_pointer()), kind, align

    @staticmethod
    def local(kind: ir.Type, size: int = 1) -> "Array":
        """An array on the stack. With fixed indices it lives in registers."""
        return Array(Value(cgutils.alloca_once(_builder.get(), ir.ArrayType(kind, size))), kind)

    def __add__(self, offset: Operand) -> "Array":
        address = Value(_builder.get().gep(self.pointer, [_lift(offset, INT)]))
        return Array(address, self.kind, self.align)

    def __getitem__(self, index: Operand) -> Value:
        return Value(_builder.get().load((self + index).pointer, align=self.align))

    def __setitem__(self, index: Operand, value: Operand) -> None:
        _builder.get().store(_lift(value, self.kind), (self + index).pointer, self.align)

    @property
    def scalars(self) -> "Array":
        """The same memory, a lane at a time."""
        return Array(Value(self.pointer), _element(self.kind))

    def vectors(self, kind: ir.Type) -> "Array":
        """The same memory as vectors, which need not be aligned."""
        return Array(Value(self.pointer), kind, align=1)

    def poll(self) -> Value:
        """The first item, which another thread may change, with all that it wrote before."""
        return Value(_builder.get().load_atomic(self.pointer, "acquire", 8))

    def increment(self) -> None:
        """Add 1 to the first item atomically, after all that this thread has written."""
        _builder.get().atomic_rmw("add", self.pointer, INT(1), "acq_rel")

    def claim(self, expected: Value) -> Value:
        """Add 1 to the first item atomically if it is `expected`, and say whether it was."""
        builder = _builder.get()
        result = builder.cmpxchg(self.pointer, expected.code, (expected + 1).code, "acquire")
        return Value(builder.extract_value(result, 1))


def loop(stop: Operand, start: Operand = 0, step: Operand = 1) -> Iterator[Value]:
    """``for i in loop(stop)`` compiles its body as a loop over ``range(start, stop, step)``."""
    bounds = (_lift(bound, INT) for bound in (start, stop, step))
    with cgutils.for_range_slice(_builder.get(), *bounds) as (index, _):
        yield Value(index)


def wait(condition: Callable[[], Value]) -> None:
    """Spin for as long as a condition holds."""
    builder = _builder.get()
    spin, done = builder.append_basic_block(), builder.append_basic_block()
    builder.branch(spin)
    builder.position_at_end(spin)
    if _is_x86(builder):
        _call("llvm.x86.sse2.pause", ir.VoidType())
    builder.cbranch(condition().code, spin, done)
    builder.position_at_end(done)


def when(condition: Value) -> AbstractContextManager[Any]:
    """``with when(condition)`` compiles its body as a branch."""
    return _builder.get().if_then(condition.code)


def branch(condition: Value) -> AbstractContextManager[Any]:
    """``with branch(condition) as (yes, no)`` gives a context for each side of a branch."""
    return _builder.get().if_else(condition.code)


@contextmanager
def emitting(builder: ir.IRBuilder) -> Iterator[None]:
    """Send instructions to `builder`. On x86 they treat subnormals, which are slow, as zero."""
    token = _builder.set(builder)
    try:
        if not _is_x86(builder):
            yield
            return
        flags = Array.local(_INT32, 2)
        saved, changed = (Array(Value((flags + i).pointer), ir.IntType(8)).pointer for i in (0, 1))
        _call("llvm.x86.sse.stmxcsr", ir.VoidType(), saved)
        flags[1] = flags[0] | 0x8040
        _call("llvm.x86.sse.ldmxcsr", ir.VoidType(), changed)
        yield
        _call("llvm.x86.sse.ldmxcsr", ir.VoidType(), saved)
    finally:
        _builder.reset(token)
