"""Short vectors for kernels, in loops that LLVM does not vectorize by itself.

A vector supports `+` and `*` with another vector or a scalar, in the vector's own element type.
Each lane gets the result of the scalar operation, so results do not depend on the processor.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model


class _VectorType(types.Type):
    def __init__(self, dtype: Any, lane_count: int) -> None:
        self.dtype, self.lane_count = dtype, lane_count
        super().__init__(f"vector({dtype}, {lane_count})")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        value_type = ir.VectorType(element, vector.lane_count)
        super().__init__(manager, vector, value_type)  # type: ignore[no-untyped-call]


def _build_pointer(context: Any, builder: Any, signature: Any, arguments: Any, vector: Any) -> Any:
    """Return the address in the array `arguments[0]` of the flat index `arguments[1]`."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    index = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [index]), context.get_value_type(vector).as_pointer())


def _define_load(_: Any, array: Any, index: Any, lane_count: Any) -> Any:
    if array.layout != "C" or not isinstance(lane_count, types.IntegerLiteral):
        return None
    vector = _VectorType(array.dtype, lane_count.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_build_pointer(context, builder, signature, arguments, vector), align=1)

    return vector(array, index, lane_count), generate


def _define_store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    if array.layout != "C" or array.dtype != vector.dtype:
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _build_pointer(context, builder, signature, arguments, vector)
        builder.store(arguments[2], pointer, align=1)

    return types.void(array, index, vector), generate


load_vector: Any = intrinsic(prefer_literal=True)(_define_load)
"""`load_vector(array, index, lane_count)` reads from the flat `index` of a C-contiguous `array`.

`lane_count` must be a constant. As elsewhere in kernels, bounds are not checked.
"""
store_vector: Any = intrinsic(_define_store)
"""`store_vector(array, index, vector)` is the inverse of `load_vector`."""


def _register_operator(function: Any, instruction: str) -> None:
    def define(_: Any, vector: Any, operand: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            left, right = arguments
            if operand != vector:
                scalar, right = context.cast(builder, right, operand, vector.dtype), left
                for lane in range(vector.lane_count):
                    right = builder.insert_element(right, scalar, ir.IntType(32)(lane))
            prefix = "f" if isinstance(vector.dtype, types.Float) else ""
            return getattr(builder, prefix + instruction)(left, right)

        return vector(vector, operand), generate

    apply: Any = intrinsic(define)
    overload(function)(
        lambda left, right: (
            (lambda left, right: apply(left, right)) if isinstance(left, _VectorType) else None
        )
    )


_register_operator(operator.add, "add")
_register_operator(operator.mul, "mul")
