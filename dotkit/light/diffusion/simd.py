"""16-lane SIMD vectors for Numba kernels.

Numba does not reliably vectorise a short loop over arrays that may overlap. These operations
compile to whichever vector instructions the processor has.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
CACHE_LINE_BYTES = 64


def allocate_rows(rows: int) -> np.ndarray:
    """Return float32 zeros with shape (rows, LANES), with each row aligned to a cache line."""
    # Pages from np.zeros would fault twice in a kernel that reads them before it writes.
    buffer = np.full(rows * LANES + CACHE_LINE_BYTES // 4, 0, np.float32)
    start = -buffer.ctypes.data % CACHE_LINE_BYTES // 4
    return buffer[start : start + rows * LANES].reshape(rows, LANES)


class Lanes(types.Type):
    """The Numba type of one row."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, LANES))


def _get_row_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array_type, row_type = signature.args[:2]
    data = context.make_array(array_type)(context, builder, args[0]).data
    rows = builder.bitcast(data, context.get_value_type(Lanes(array_type.dtype)).as_pointer())
    return builder.gep(rows, [context.cast(builder, args[1], row_type, types.intp)])


@intrinsic
def load_row(_: Any, array: Any, row: Any) -> Any:
    """Load a row of a C-ordered array with shape (rows, LANES)."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_get_row_pointer(context, builder, signature, args), align=4)

    return Lanes(array.dtype)(array, row), generate_code


@intrinsic
def store_row(_: Any, array: Any, row: Any, value: Any) -> Any:
    """Write a row."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _get_row_pointer(context, builder, signature, args), align=4)

    return types.void(array, row, value), generate_code


@intrinsic
def broadcast_scalar(_: Any, number: Any) -> Any:
    """Broadcast a scalar to every lane."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        empty = context.get_value_type(signature.return_type)(ir.Undefined)
        first = builder.insert_element(empty, args[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, empty, ir.VectorType(ir.IntType(32), LANES)(None))

    return Lanes(number)(number), generate_code


@intrinsic
def widen_to_float64(_: Any, value: Any) -> Any:
    """Convert float32 lanes to float64."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fpext(args[0], context.get_value_type(signature.return_type))

    return Lanes(types.float64)(value), generate_code


def _define_operator(operation: Any, instruction: str) -> None:
    @intrinsic
    def apply_instruction(_: Any, left: Any, right: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return getattr(builder, instruction)(*args, flags=("contract",))

        return left(left, right), generate_code

    @overload(operation)
    def select_overload(left: Any, right: Any) -> Any:
        def apply_operator(left: Any, right: Any) -> Any:
            return apply_instruction(left, right)

        return apply_operator if isinstance(left, Lanes) and left == right else None


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
