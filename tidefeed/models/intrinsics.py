"""Two machine operations that numba has no spelling for. Only kernels can call them."""

from typing import Any

import numba
from llvmlite import ir  # type: ignore[import-untyped]
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 16
_llvm: Any = cgutils  # which has no types


def _data(context: Any, builder: Any, signature: Any, arguments: Any, index: int) -> Any:
    return context.make_array(signature.args[index])(context, builder, arguments[index]).data


def _prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start loading the byte at `offset`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        start = builder.bitcast(_data(context, builder, signature, arguments, 0), _llvm.voidptr_t)
        hints = [_llvm.int32_t(hint) for hint in (1, 3, 1)]  # to write, keep close, data
        shape = ir.FunctionType(ir.VoidType(), [start.type, *[_llvm.int32_t] * 3])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", (), shape)
        builder.call(function, [builder.gep(start, [arguments[1]]), *hints])

    return numba.void(array, numba.intp), emit


def _dot_blocks(_: Any, left: Any, right: Any, blocks: Any) -> Any:
    """The dot product of the first `blocks` × LANES of two contiguous float32 arrays.

    The order of the additions is spelled out, so it is vectorised and always rounds alike.
    """
    lanes = ir.VectorType(ir.FloatType(), LANES)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        starts = [_data(context, builder, signature, arguments, side) for side in (0, 1)]
        starts = [builder.bitcast(start, lanes.as_pointer()) for start in starts]
        sums = _llvm.alloca_once_value(builder, lanes(None))
        with _llvm.for_range(builder, arguments[2]) as loop:
            pair = [builder.load(builder.gep(start, [loop.index]), align=4) for start in starts]
            builder.store(builder.fadd(builder.load(sums), builder.fmul(*pair)), sums)
        total, width = builder.load(sums), LANES
        while width := width // 2:
            shape = ir.VectorType(_llvm.int32_t, width)
            halves = [shape(list(range(first, first + width))) for first in (0, width)]
            total = builder.fadd(*(builder.shuffle_vector(total, total, half) for half in halves))
        return builder.extract_element(total, _llvm.int32_t(0))

    fits = left.dtype == right.dtype == numba.float32
    return (numba.float32(left, right, numba.intp), emit) if fits else None


prefetch_byte: Any = intrinsic(_prefetch)
dot_blocks: Any = intrinsic(_dot_blocks)
