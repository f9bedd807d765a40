"""A numba type of eight floats or doubles, for loops too short for LLVM to vectorise.

Values come from `load`, and have the precision of its array. Nothing checks any bounds.
"""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import extending, types

intrinsic: Any = extending.intrinsic  # its stubs do not know that callers omit the first argument
LANES = 8


class Lanes(types.Type):
    """The type of the values that the functions of this module pass to each other."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@extending.register_model(Lanes)
class _Model(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, LANES))


def _address(context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [offset])


def _shuffled(builder: Any, left: Any, right: Any, lanes: Sequence[int]) -> Any:
    return builder.shuffle_vector(left, right, ir.VectorType(ir.IntType(32), LANES)(list(lanes)))


@intrinsic
def load(typing: Any, array: Any, offset: Any) -> Any:
    """array.flat[offset : offset + 8] of a contiguous array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = context.get_value_type(signature.return_type).as_pointer()
        return builder.load(
            builder.bitcast(_address(context, builder, array, *arguments), pointer), align=4
        )

    return Lanes(array.dtype)(array, types.intp), generate


@intrinsic
def repeat(typing: Any, array: Any, offset: Any) -> Any:
    """array.flat[offset] in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = builder.load(_address(context, builder, array, *arguments))
        empty = context.get_value_type(signature.return_type)(None)
        first = builder.insert_element(empty, value, ir.IntType(32)(0))
        return _shuffled(builder, first, first, [0] * LANES)

    return Lanes(array.dtype)(array, types.intp), generate


@intrinsic
def store(typing: Any, array: Any, offset: Any, value: Any) -> Any:
    """The reverse of `load`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, array, *arguments[:2])
        builder.store(
            arguments[2], builder.bitcast(address, arguments[2].type.as_pointer()), align=4
        )

    return types.void(array, types.intp, Lanes(array.dtype)), generate


@intrinsic
def times(typing: Any, left: Any, right: Any) -> Any:
    """left·right."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fmul(*arguments)

    return left(left, left), generate


@intrinsic
def add_product(typing: Any, total: Any, left: Any, right: Any) -> Any:
    """total + left·right."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        product = builder.fmul(*arguments[1:], flags=("contract",))
        return builder.fadd(arguments[0], product, flags=("contract",))

    return total(total, total, total), generate


@intrinsic
def swap_pairs(typing: Any, value: Any) -> Any:
    """The lanes 1, 0, 3, 2, …"""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _shuffled(builder, arguments[0], arguments[0], [k ^ 1 for k in range(LANES)])

    return value(value), generate


@intrinsic
def totals(typing: Any, x: Any, y: Any, z: Any) -> Any:
    """The sums over the lanes of three values, found together."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def fold(left: Any, right: Any, lanes: Sequence[int], step: int) -> Any:
            others = [lane ^ step for lane in lanes]
            return builder.fadd(*(_shuffled(builder, left, right, k) for k in (lanes, others)))

        xy = fold(arguments[0], arguments[1], [0, 1, 2, 3, 12, 13, 14, 15], 4)
        zz = fold(arguments[2], arguments[2], range(LANES), 4)
        pairs = fold(xy, zz, [0, 1, 8, 9, 4, 5, 12, 13], 2)
        sums = fold(pairs, pairs, range(LANES), 1)
        values = [builder.extract_element(sums, ir.IntType(32)(lane)) for lane in (0, 4, 2)]
        return context.make_tuple(builder, signature.return_type, values)

    return types.UniTuple(x.dtype, 3)(x, x, x), generate


@intrinsic
def prefetch(typing: Any, arrays: Any, offset: Any) -> Any:
    """Hint that array[offset] of each in a tuple will be used. Past the end that is harmless."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        hint = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        for index, array in enumerate(arrays):
            value = builder.extract_value(arguments[0], index)
            address = builder.bitcast(
                _address(context, builder, array, value, arguments[1]), pointer
            )
            builder.call(hint, [address, word(0), word(2), word(1)])  # read, second level, data

    return types.void(arrays, types.intp), generate
