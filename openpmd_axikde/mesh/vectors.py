"""Vector arithmetic on an array, which numba would not emit itself."""

import math
from typing import Any

from llvmlite import ir
from numba import extending, types

intrinsic: Any = extending.intrinsic  # its stubs do not know that callers omit the first argument
VECTOR = ir.VectorType(ir.DoubleType(), 4)


class Emitter:
    """Writes the instructions of an intrinsic that works on one array of the numba type `kind`."""

    def __init__(self, context: Any, builder: Any, kind: Any, array: Any) -> None:
        self._builder = builder
        self._data = context.make_array(kind)(context, builder, array).data

    def pointer(self, offset: Any, kind: Any) -> Any:
        """The address of array[offset], as a pointer to the LLVM type `kind`."""
        return self._builder.bitcast(self._builder.gep(self._data, [offset]), kind.as_pointer())

    def lane(self, vector: Any, index: int) -> Any:
        """One lane of a vector in all of them."""
        count = vector.type.count
        mask = ir.VectorType(ir.IntType(32), count)([index] * count)
        return self._builder.shuffle_vector(vector, vector, mask)

    def pack(self, *values: Any) -> Any:
        """A vector with these numbers in its first lanes."""
        vector = VECTOR(None)
        for index, value in enumerate(values):
            vector = self._builder.insert_element(vector, value, ir.IntType(32)(index))
        return vector

    def repeat(self, value: Any) -> Any:
        return self.lane(self.pack(value), 0)

    def multiply_add(self, left: Any, right: Any, term: Any) -> Any:
        product = self._builder.fmul(left, right, flags=("contract",))
        return self._builder.fadd(product, term, flags=("contract",))

    def add(self, offset: Any, left: Any, right: Any) -> None:
        """Add a product of vectors to four neighbours in the array."""
        builder, target = self._builder, self.pointer(offset, VECTOR)
        total = self.multiply_add(left, right, builder.load(target, align=8))
        builder.store(total, target, align=8)


@intrinsic
def rough_log(typing: Any, value: Any) -> Any:
    """ln x of a positive float32, to 0.06. It is linear between powers of two, and vectorises."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word, single = ir.IntType(32), ir.FloatType()
        bits = builder.sub(builder.bitcast(arguments[0], word), word(127 << 23))
        return builder.fmul(builder.sitofp(bits, single), single(math.log(2) / 2**23))

    return types.float32(types.float32), generate
