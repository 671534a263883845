"""A Numba type for four float64s that move together, such as one cell of four rows of a batch.

It is an LLVM vector, so it compiles to whatever SIMD instructions the processor has. It supports
``+ - * /``, and a plain number may stand for it in any argument.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 4
_FLOATS, _BITS = ir.VectorType(ir.DoubleType(), LANES), ir.VectorType(ir.IntType(64), LANES)
_WHOLE = 2.0**52  # Added to a small whole number, it leaves that number in the low bits.


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_LANES = _Lanes()


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS)


def _each(number: float, kind: Any = _FLOATS) -> Any:
    return ir.Constant(kind, [number] * LANES)


def _spread(builder: Any, number: Any) -> Any:
    vector = _each(0.0)
    for lane in range(LANES):
        vector = builder.insert_element(vector, number, ir.IntType(32)(lane))
    return vector


def _lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Code that spreads any plain numbers over the lanes, then calls ``emit``."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vectors = []
        for value, kind in zip(values, signature.args, strict=True):
            if kind != _LANES:
                value = _spread(builder, context.cast(builder, value, kind, types.float64))
            vectors.append(value)
        return emit(builder, *vectors)

    return lower


def _define_operator(function: Any, instruction: str) -> None:
    type_callable(function)(lambda context: lambda a, b: _LANES if _LANES in (a, b) else None)
    lower = _lowering(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))
    for pair in (_Lanes, _Lanes), (_Lanes, types.Number), (types.Number, _Lanes):
        lower_builtin(function, *pair)(lower)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_operator(getattr(operator, _name), _instruction)
    _define_operator(getattr(operator, f"i{_name}"), _instruction)


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind = signature.args[0]
    array = context.make_array(kind)(context, builder, values[0])
    index = [context.cast(builder, values[i], signature.args[i], types.intp) for i in (1, 2)]
    plane = builder.mul(index[0], builder.extract_value(array.shape, 1))
    vectors = builder.bitcast(array.data, _FLOATS.as_pointer())
    return builder.gep(builder.gep(vectors, [plane], inbounds=True), index[1:], inbounds=True)


_intrinsic: Any = intrinsic


@_intrinsic
def load(typer: Any, chart: Any, plane: Any, slot: Any) -> Any:
    """``chart[plane, slot, :]``."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=8)

    return _LANES(chart, plane, slot), lower


@_intrinsic
def load_one(typer: Any, chart: Any, index: Any) -> Any:
    """``chart.flat[index]``, in every lane."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, values[0])
        return _spread(builder, builder.load(builder.gep(array.data, values[1:], inbounds=True)))

    return _LANES(chart, types.intp), lower


@_intrinsic
def store(typer: Any, chart: Any, plane: Any, slot: Any, value: Any) -> Any:
    """``chart[plane, slot, :] = value``, which must be lanes."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[3], _address(context, builder, signature, values), align=8)
        return context.get_dummy_value()

    return types.none(chart, plane, slot, _LANES), lower


@_intrinsic
def spread(typer: Any, number: Any) -> Any:
    return _LANES(number), _lowering(lambda builder, x: x)


@_intrinsic
def pick(typer: Any, x: Any, lane: Any) -> Any:
    return types.float64(x, lane), lambda _, builder, __, values: builder.extract_element(*values)


@_intrinsic
def put(typer: Any, x: Any, lane: Any, number: Any) -> Any:
    """``x`` with one lane replaced."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.insert_element(values[0], values[2], values[1])

    return _LANES(x, lane, types.float64), lower


@_intrinsic
def if_above(typer: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """``then if a > b else otherwise``, lane by lane."""

    def emit(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)

    return _LANES(a, b, then, otherwise), _lowering(emit)


@_intrinsic
def all_above(typer: Any, a: Any, b: Any) -> Any:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        mask = builder.bitcast(builder.fcmp_ordered(">", a, b), ir.IntType(LANES))
        return builder.icmp_unsigned("==", mask, mask.type(-1))

    return types.boolean(a, b), _lowering(emit)


@_intrinsic
def nearest(typer: Any, x: Any) -> Any:
    """The nearest whole number."""

    def emit(builder: Any, x: Any) -> Any:
        kind, name = ir.FunctionType(_FLOATS, [_FLOATS]), f"llvm.rint.v{LANES}f64"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [x])

    return _LANES(x), _lowering(emit)


@_intrinsic
def two_to(typer: Any, power: Any) -> Any:
    """2 ** ``power``, for a whole number up to 1023. Below -1022, or at NaN, it is 0."""

    def emit(builder: Any, power: Any) -> Any:
        least = _each(-1023.0)
        power = builder.select(builder.fcmp_ordered(">", power, least), power, least)
        bits = builder.bitcast(builder.fadd(power, _each(_WHOLE + 1023)), _BITS)
        return builder.bitcast(builder.shl(bits, _each(52, _BITS)), _FLOATS)

    return _LANES(power), _lowering(emit)


@_intrinsic
def exponent(typer: Any, x: Any) -> Any:
    """floor(log2(x)), for a positive x."""

    def emit(builder: Any, x: Any) -> Any:
        bits = builder.lshr(builder.bitcast(x, _BITS), _each(52, _BITS))
        bits = builder.or_(bits, builder.bitcast(_each(_WHOLE), _BITS))
        return builder.fsub(builder.bitcast(bits, _FLOATS), _each(_WHOLE + 1023))

    return _LANES(x), _lowering(emit)
