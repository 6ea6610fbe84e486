"""32 floats as one value in a kernel, with arithmetic on all at once.

numba's own loops keep a layer's sums in memory. These stay in vector registers, which is several times as fast.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import models, overload, register_model
from numpy.typing import NDArray

from switch_models.cache.compiling import primitive

LANES = 32
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)
_FLAGS = ("reassoc", "contract", "nnan", "nsz")

Lanes = Any
Floats = NDArray[np.float32]


def new_rows(*shape: int) -> Floats:
    """Zeroed rows of lanes, each of which starts at a cache line."""
    count = math.prod(shape) * LANES
    memory = np.zeros(count + LANES, np.float32)
    return memory[-memory.ctypes.data % 64 // memory.itemsize :][:count].reshape(*shape, LANES)


class _LanesType(types.Type):
    pass


_LANES = _LanesType("Lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))  # type: ignore[no-untyped-call]


def _spread(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    """A number stands for 32 of itself."""
    if kind == _LANES:
        return value
    one = builder.insert_element(_VECTOR(None), context.cast(builder, value, kind, types.float32), ir.IntType(32)(0))
    return builder.shuffle_vector(one, one, _INTEGERS(None))


def _address(context: Any, builder: Any, row: Any, kind: Any) -> Any:
    return builder.bitcast(context.make_array(kind)(context, builder, row).data, _VECTOR.as_pointer())


def _elementwise(build: Callable[..., Any]) -> Any:
    def apply(typing: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return build(builder, *map(lambda *pair: _spread(context, builder, *pair), values, signature.args))

        return _LANES(left, right), generate

    return primitive(apply)


def _add_operator(operation: Any, instruction: str) -> None:
    apply = _elementwise(lambda builder, left, right: getattr(builder, instruction)(left, right, flags=_FLAGS))
    overload(operation)(
        lambda left, right: (lambda left, right: apply(left, right)) if _LANES in (left, right) else None
    )


for _pair in (operator.add, "fadd"), (operator.sub, "fsub"), (operator.mul, "fmul"), (operator.truediv, "fdiv"):
    _add_operator(*_pair)

maximum = _elementwise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
minimum = _elementwise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
above = _elementwise(lambda builder, a, b: builder.uitofp(builder.fcmp_ordered(">", a, b), _VECTOR))  # 1 or 0.


@primitive
def load(typing: Any, row: Any) -> Any:
    """From a contiguous float32 array of that length."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, values[0], row), align=4)

    return _LANES(row), generate


@primitive
def store(typing: Any, row: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[1], _address(context, builder, values[0], row), align=4)

    return types.void(row, lanes), generate


@primitive
def rough_log2(typing: Any, lanes: Any) -> Any:
    """Exact at powers of two and straight between them: a float's bits, read as an integer."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.sitofp(builder.bitcast(values[0], _INTEGERS), _VECTOR)
        return builder.fsub(builder.fmul(bits, _VECTOR([2.0**-23] * LANES)), _VECTOR([127.0] * LANES))

    return _LANES(lanes), generate


def _reduction(name: str, *start: Any) -> Any:
    def reduce(typing: Any, lanes: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            kind = ir.FunctionType(ir.FloatType(), [value.type for value in (*start, *values)])
            function = builder.module.declare_intrinsic(f"llvm.vector.reduce.{name}.v{LANES}f32", fnty=kind)
            return builder.call(function, [*start, *values], fastmath=_FLAGS)

        return types.float32(lanes), generate

    return primitive(reduce)


def _scan(instruction: str, neutral: float, direction: int) -> Any:
    def scan(typing: Any, lanes: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            (result,) = values
            for distance in 1, 2, 4, 8, 16:
                sources = (lane + direction * distance for lane in range(LANES))
                order = _INTEGERS([source if 0 <= source < LANES else LANES for source in sources])
                moved = builder.shuffle_vector(result, _VECTOR([neutral] * LANES), order)
                result = getattr(builder, instruction)(result, moved)
            return result

        return _LANES(lanes), generate

    return primitive(scan)


product_so_far, sum_from_here = _scan("fmul", 1.0, -1), _scan("fadd", 0.0, 1)
total, largest = _reduction("fadd", ir.FloatType()(0)), _reduction("fmax")
