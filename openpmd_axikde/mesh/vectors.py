"""A numba type of short vectors, for loops that LLVM does not vectorise by itself.

Inside a kernel, `vector` and `load` make one. It takes +, − and * with another of its kind or with
a number on its right. An offset counts elements from the start of an array's memory.
Nothing checks any bounds.
"""

import math
import operator
from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

intrinsic: Any = extending.intrinsic  # its stubs do not know that callers omit the first argument
LINE = 8  # doubles in a cache line
_WORD = ir.IntType(32)


class Vector(types.Type):
    """`count` floats or doubles in the processor's vector registers."""

    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Vector({dtype} x {count})")


@extending.register_model(Vector)
class _Model(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.count))


def _address(context: Any, builder: Any, kind: Any, place: Sequence[Any], of: Any) -> Any:
    """The address of a `place`, an array and an offset, as a pointer to the LLVM type `of`."""
    data = context.make_array(kind)(context, builder, place[0]).data
    return builder.bitcast(builder.gep(data, [place[1]]), of.as_pointer())


def _packed(builder: Any, numbers: Sequence[Any]) -> Any:
    result = ir.VectorType(numbers[0].type, len(numbers))(None)
    for lane, number in enumerate(numbers):
        result = builder.insert_element(result, number, _WORD(lane))
    return result


def _define_arithmetic(operation: Any, instruction: str) -> None:
    @extending.type_callable(operation)
    def result_type(context: Any) -> Any:
        return lambda left, right: left if isinstance(left, Vector) else None

    @extending.lower_builtin(operation, Vector, types.Any)
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (left, right), (kind, other) = arguments, signature.args
        if other != kind:
            right = _packed(builder, [context.cast(builder, right, other, kind.dtype)] * kind.count)
        return getattr(builder, instruction)(left, right, flags=("contract",))


_define_arithmetic(operator.add, "fadd")
_define_arithmetic(operator.sub, "fsub")
_define_arithmetic(operator.mul, "fmul")


@intrinsic
def vector(typing: Any, numbers: Any) -> Any:
    """The vector of a tuple of numbers of one type."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _packed(builder, cgutils.unpack_tuple(builder, arguments[0]))

    return Vector(numbers.dtype, numbers.count)(numbers), generate


@intrinsic
def lanes(typing: Any, value: Any) -> Any:
    """The tuple of the numbers in a vector."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        numbers = [builder.extract_element(arguments[0], _WORD(k)) for k in range(value.count)]
        return context.make_tuple(builder, signature.return_type, numbers)

    return types.UniTuple(value.dtype, value.count)(value), generate


@intrinsic(prefer_literal=True)
def load(typing: Any, array: Any, offset: Any, count: Any) -> Any:
    """The `count` numbers from `offset` on. The count must be a constant."""
    kind = Vector(array.dtype, count.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, array, arguments, context.get_value_type(kind))
        return builder.load(address, align=4)

    return kind(array, types.intp, count), generate


@intrinsic
def store(typing: Any, array: Any, offset: Any, value: Any) -> Any:
    """The reverse of `load`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, array, arguments, arguments[2].type)
        builder.store(arguments[2], address, align=4)

    return types.void(array, types.intp, Vector(array.dtype, value.count)), generate


@intrinsic
def add_to(typing: Any, array: Any, offset: Any, value: Any) -> Any:
    """Add a vector to the numbers from `offset` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, array, arguments, arguments[2].type)
        result = builder.fadd(builder.load(address, align=4), arguments[2], flags=("contract",))
        builder.store(result, address, align=4)

    return types.void(array, types.intp, Vector(array.dtype, value.count)), generate


@intrinsic
def any_nonzero(typing: Any, value: Any) -> Any:
    """Whether any lane is not zero."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        flags = builder.fcmp_unordered("!=", arguments[0], arguments[0].type(None))
        bits = builder.bitcast(flags, ir.IntType(value.count))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(value), generate


@intrinsic(prefer_literal=True)
def butterfly(typing: Any, first: Any, second: Any, bit: Any) -> Any:
    """Two vectors with the lanes of the first that have this constant `bit` in their index
    exchanged for the lanes of the second that lack it. It is one step of a transposition."""
    count, step = first.count, bit.literal_value

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        low = [k - step + count if k & step else k for k in range(count)]
        masks = (ir.VectorType(_WORD, count)([k + shift for k in low]) for shift in (0, step))
        pair = [builder.shuffle_vector(*arguments[:2], mask) for mask in masks]
        return context.make_tuple(builder, signature.return_type, pair)

    return types.UniTuple(first, 2)(first, first, bit), generate


@intrinsic
def prefetch(typing: Any, arrays: Any, offset: Any) -> Any:
    """Hint that array[offset] of each in a tuple will be read. Past the end that is harmless."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        byte = ir.IntType(8)
        kind = ir.FunctionType(ir.VoidType(), [byte.as_pointer(), _WORD, _WORD, _WORD])
        hint = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        for each, array in zip(arrays, cgutils.unpack_tuple(builder, arguments[0]), strict=True):
            address = _address(context, builder, each, (array, arguments[1]), byte)
            builder.call(hint, [address, _WORD(0), _WORD(3), _WORD(1)])  # read, keep cached, data

    return types.void(arrays, types.intp), generate


@intrinsic
def rough_log(typing: Any, value: Any) -> Any:
    """ln x of a positive float32, to 0.06. It is linear between powers of two, and vectorises."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        single = ir.FloatType()
        bits = builder.sub(builder.bitcast(arguments[0], _WORD), _WORD(127 << 23))
        return builder.fmul(builder.sitofp(bits, single), single(math.log(2) / 2**23))

    return types.float32(types.float32), generate
