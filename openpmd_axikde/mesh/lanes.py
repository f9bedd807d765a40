"""A numba type of four doubles in one register, for loops too short for LLVM to vectorise."""

from typing import Any

from llvmlite import ir
from numba import extending, types

intrinsic: Any = extending.intrinsic  # its stubs do not know that callers omit the first argument
LANES = 4
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class Lanes(types.Type):
    """The type of the values that the functions of this module pass to each other."""


_lanes = Lanes("Lanes")


@extending.register_model(Lanes)
class _Model(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _address(context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), _VECTOR.as_pointer())


@intrinsic
def load(typing: Any, array: Any, offset: Any) -> Any:
    """array.flat[offset : offset + 4] of a contiguous array. Nothing checks the bounds."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, array, *arguments), align=8)

    return _lanes(array, types.intp), generate


@intrinsic
def store(typing: Any, array: Any, offset: Any, value: Any) -> Any:
    """The reverse of `load`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, array, *arguments[:2]), align=8)

    return types.void(array, types.intp, _lanes), generate


@intrinsic
def pack(typing: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Four numbers as one value."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = _VECTOR(None)
        for index, value in enumerate(arguments):
            vector = builder.insert_element(vector, value, ir.IntType(32)(index))
        return vector

    return _lanes(*[types.float64] * LANES), generate


@intrinsic
def lane(typing: Any, value: Any, index: Any) -> Any:
    """One of the four numbers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.extract_element(*arguments)

    return types.float64(_lanes, types.intp), generate


@intrinsic
def add_scaled(typing: Any, total: Any, value: Any, factor: Any) -> Any:
    """total + value·factor, where the factor is one number."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), arguments[2], ir.IntType(32)(0))
        everywhere = ir.VectorType(ir.IntType(32), LANES)([0] * LANES)
        factors = builder.shuffle_vector(first, first, everywhere)
        product = builder.fmul(arguments[1], factors, flags=("contract",))
        return builder.fadd(arguments[0], product, flags=("contract", "nsz"))

    return _lanes(_lanes, _lanes, types.float64), generate
