"""A Numba type for 64 float32 values held in vector registers.

LLVM maps it to whatever the processor has (AVX-512, AVX2, NEON). Comparing two of them gives a 64-bit
word, which is how the sampler stores 64 binary units. Indices are flat and unchecked.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Context as TypingContext
from numba.core.typing import Signature
from numba.extending import models, overload, register_model

from debolt.runtime.arrays import Array
from debolt.runtime.compilation import SIDE, WIDTH, kernel

intrinsic: Any = extending.intrinsic  # Its annotations count the typing context as a caller's argument.

Values = Sequence[ir.Value]
Intrinsic = tuple[Signature, Callable[..., ir.Value | None]]  # Its types, and the function that emits its instructions.

_LINE = ir.VectorType(ir.FloatType(), SIDE)

_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_INTEGERS = ir.VectorType(ir.IntType(32), WIDTH)
_SHORTS = ir.VectorType(ir.IntType(16), WIDTH)
_FLAGS = ir.VectorType(ir.IntType(1), WIDTH)
_WORD = ir.IntType(WIDTH)
_FUSED = ("contract",)

# log(1 + x) / x on [√½ − 1, √2 − 1] and 2^x on [−½, ½], highest power first; both good to float32.
_LOG = (-0.0989535074, 0.161262479, -0.172782061, 0.199133479, -0.24968907, 0.33334606, -0.500003751, 0.999999968)
_EXP2 = (0.00133908634, 0.00967603192, 0.0555035711, 0.240221075, 0.693147188, 1.00000008)

# erf⁻¹(x) / x, in −log(1 − x²) − 2.5 where that is under 2.5, and in its root less 3 elsewhere.
_ERF_NEAR = (
    2.81022636e-8,
    3.43273939e-7,
    -3.5233877e-6,
    -4.39150654e-6,
    2.1858087e-4,
    -1.25372503e-3,
    -4.17768164e-3,
    0.246640727,
    1.50140941,
)
_ERF_FAR = (
    -2.00214257e-4,
    1.00950558e-4,
    1.34934322e-3,
    -3.67342844e-3,
    5.73950773e-3,
    -7.6224613e-3,
    9.43887047e-3,
    1.00167406,
    2.83297682,
)


@kernel
def aligned_zeros(count: int) -> Array:
    """float32 zeros that start on a cache line."""
    spare = np.zeros(count + 16, np.float32)
    skip = (-np.int64(spare.ctypes.data) % 64) // 4
    return spare[skip : skip + count]


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Vector")


_VECTOR = _VectorType()


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, numba_type: types.Type) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def _floats(value: float) -> ir.Constant:
    return ir.Constant(_FLOATS, [value] * WIDTH)


def _integers(value: int) -> ir.Constant:
    return ir.Constant(_INTEGERS, [value] * WIDTH)


def _repeat(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    empty = ir.Constant(ir.VectorType(value.type, WIDTH), ir.Undefined)
    return builder.shuffle_vector(builder.insert_element(empty, value, ir.IntType(32)(0)), empty, _integers(0))


def _polynomial(builder: ir.IRBuilder, coefficients: tuple[float, ...], x: ir.Value) -> ir.Value:
    total = _floats(coefficients[0])
    for coefficient in coefficients[1:]:
        total = builder.fadd(builder.fmul(total, x, flags=_FUSED), _floats(coefficient), flags=_FUSED)
    return total


def _logarithm(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    bits = builder.bitcast(x, _INTEGERS)
    exponent = builder.ashr(builder.sub(bits, _integers(0x3F3504F3)), _integers(23))  # the bits of √½
    mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, _integers(23))), _FLOATS)
    excess = builder.fsub(mantissa, _floats(1.0))
    whole = builder.fmul(builder.sitofp(exponent, _FLOATS), _floats(0.6931471805599453), flags=_FUSED)
    return builder.fadd(builder.fmul(_polynomial(builder, _LOG, excess), excess), whole, flags=_FUSED)


def _exponential(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """Held within 2^±40, which keeps later products clear of slow denormal numbers."""
    power = builder.fmul(x, _floats(1.4426950408889634))
    for comparison, limit in (("<", 40.0), (">", -40.0)):
        power = builder.select(builder.fcmp_ordered(comparison, power, _floats(limit)), power, _floats(limit))
    biased = builder.fptosi(builder.fadd(power, _floats(127.5)), _INTEGERS)
    rest = builder.fsub(power, builder.sitofp(builder.sub(biased, _integers(127)), _FLOATS))
    whole = builder.bitcast(builder.shl(biased, _integers(23)), _FLOATS)
    return builder.fmul(whole, _polynomial(builder, _EXP2, rest))


def _maximum(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _reduce(builder: ir.IRBuilder, values: ir.Value, combine: Callable[[ir.Value, ir.Value], ir.Value]) -> ir.Value:
    width = WIDTH
    while width > 1:
        width //= 2
        picks = [
            ir.Constant(ir.VectorType(ir.IntType(32), width), [*range(first, first + width)]) for first in (0, width)
        ]
        values = combine(*(builder.shuffle_vector(values, values, pick) for pick in picks))
    return builder.extract_element(values, ir.IntType(32)(0))


def _address(
    context: BaseContext, builder: ir.IRBuilder, array_type: types.Type, array: ir.Value, index: ir.Value
) -> ir.Value:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), _FLOATS.as_pointer())


@intrinsic
def load(_: TypingContext, array: types.Type, index: types.Type) -> Intrinsic:
    """Read the 64 values that start at an index."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        return builder.load(_address(context, builder, array, *args), typ=_FLOATS, align=4)

    return _VECTOR(array, types.intp), emit


@intrinsic
def store(_: TypingContext, array: types.Type, index: types.Type, vector: types.Type) -> Intrinsic:
    """Write them."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> None:
        builder.store(args[2], _address(context, builder, array, *args[:2]), align=4)

    return types.void(array, types.intp, _VECTOR), emit


@intrinsic
def gather(_: TypingContext, array: types.Type, indices: types.Type, start: types.Type) -> Intrinsic:
    """Read the values at indices[start : start + 64]."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        values = context.make_array(array)(context, builder, args[0]).data
        places = builder.gep(context.make_array(indices)(context, builder, args[1]).data, [args[2]])
        vector = ir.Constant(_FLOATS, ir.Undefined)
        for lane in map(ir.IntType(32), range(WIDTH)):
            place = builder.load(builder.gep(places, [lane]))
            vector = builder.insert_element(vector, builder.load(builder.gep(values, [place])), lane)
        return vector

    return _VECTOR(array, indices, types.intp), emit


@intrinsic
def repeat(_: TypingContext, value: types.Type) -> Intrinsic:
    """Give a vector whose elements all have one value."""
    return _VECTOR(types.float32), lambda context, builder, signature, args: _repeat(builder, args[0])


@intrinsic
def greater(_: TypingContext, left: types.Type, right: types.Type) -> Intrinsic:
    """A word whose bit i says whether left[i] > right[i]."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        return builder.bitcast(builder.fcmp_ordered(">", *args), _WORD)

    return types.int64(_VECTOR, _VECTOR), emit


@intrinsic
def keep(_: TypingContext, word: types.Type, vector: types.Type) -> Intrinsic:
    """The elements whose bit is set, and zero in the others."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        return builder.select(builder.bitcast(args[0], _FLAGS), args[1], _floats(0.0))

    return _VECTOR(types.int64, _VECTOR), emit


@intrinsic
def where(_: TypingContext, word: types.Type, chosen: types.Type, otherwise: types.Type) -> Intrinsic:
    """The first vector's elements where their bit is set, and the second's elsewhere."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        return builder.select(builder.bitcast(args[0], _FLAGS), args[1], args[2])

    return _VECTOR(types.int64, _VECTOR, _VECTOR), emit


@intrinsic
def maximum(_: TypingContext, left: types.Type, right: types.Type) -> Intrinsic:
    """The larger of each pair of elements."""
    return _VECTOR(_VECTOR, _VECTOR), lambda context, builder, signature, args: _maximum(builder, *args)


@intrinsic
def total(_: TypingContext, vector: types.Type) -> Intrinsic:
    """Sum a vector's elements."""
    return types.float32(_VECTOR), lambda context, builder, signature, args: _reduce(builder, args[0], builder.fadd)


@intrinsic
def largest(_: TypingContext, vector: types.Type) -> Intrinsic:
    """Give a vector's largest element."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        return _reduce(builder, args[0], partial(_maximum, builder))

    return types.float32(_VECTOR), emit


@intrinsic
def lowest_bit(_: TypingContext, word: types.Type) -> Intrinsic:
    """Give the position of a word's lowest set bit."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        return builder.cttz(args[0], cgutils.true_bit)

    return types.int64(types.int64), emit


@intrinsic
def bit_count(_: TypingContext, word: types.Type) -> Intrinsic:
    """Count a word's set bits."""
    return types.int64(types.int64), lambda context, builder, signature, args: builder.ctpop(args[0])


def _random_bits(builder: ir.IRBuilder, key: ir.Value) -> ir.Value:
    low = _repeat(builder, builder.trunc(key, ir.IntType(32)))
    high = _repeat(builder, builder.trunc(builder.lshr(key, _WORD(32)), ir.IntType(32)))
    bits = builder.add(low, ir.Constant(_INTEGERS, [element * 0x9E3779B9 % 2**32 for element in range(WIDTH)]))
    # Wellons's two-round integer hash, with the key's other half put in between the rounds.
    bits = builder.mul(builder.xor(bits, builder.lshr(bits, _integers(16))), _integers(0x21F0AAAD))
    bits = builder.xor(bits, high)
    bits = builder.mul(builder.xor(bits, builder.lshr(bits, _integers(15))), _integers(0x735A2D97))
    return builder.xor(bits, builder.lshr(bits, _integers(15)))


@intrinsic
def gumbel_noise(_: TypingContext, key: types.Type) -> Intrinsic:
    """Standard Gumbel variates. A Potts unit takes the state whose log-odds plus variate are largest.

    The upper tail reaches 16.6, a probability of 6e-8.
    """

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        steps = builder.sitofp(builder.lshr(_random_bits(builder, args[0]), _integers(9)), _FLOATS)
        uniform = builder.fmul(builder.fadd(steps, _floats(0.5)), _floats(2.0**-23))
        return builder.fneg(_logarithm(builder, builder.fneg(_logarithm(builder, uniform))))

    return _VECTOR(types.uint64), emit


@intrinsic
def logistic_noise(_: TypingContext, key: types.Type) -> Intrinsic:
    """Standard logistic variates, a pure function of a well-mixed 64-bit key.

    A unit is on when its log-odds exceed its variate. The tails reach ±22, a probability of 1e-10.
    """

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        bits = _random_bits(builder, args[0])
        # 31 bits give a uniform u in (0, ½), and the last one the sign of log(1/u − 1).
        scaled = builder.fadd(builder.sitofp(builder.and_(bits, _integers(2**31 - 1)), _FLOATS), _floats(0.5))
        size = _logarithm(builder, builder.fsub(builder.fdiv(_floats(2.0**32), scaled), _floats(1.0)))
        sign = builder.and_(bits, _integers(2**31))
        return builder.bitcast(builder.xor(builder.bitcast(size, _INTEGERS), sign), _FLOATS)

    return _VECTOR(types.uint64), emit


@intrinsic
def normal_noise(_: TypingContext, key: types.Type) -> Intrinsic:
    """Standard normal variates, by Giles's inverse of erf. The tails reach about ±6."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        bits = _random_bits(builder, args[0])
        steps = builder.fadd(builder.sitofp(builder.and_(bits, _integers(2**31 - 1)), _FLOATS), _floats(0.5))
        tail = builder.fmul(steps, _floats(2.0**-31))
        depth = builder.fneg(_logarithm(builder, builder.fmul(tail, builder.fsub(_floats(2.0), tail))))
        root = builder.call(
            cgutils.get_or_insert_function(
                builder.module, ir.FunctionType(_FLOATS, [_FLOATS]), f"llvm.sqrt.v{WIDTH}f32"
            ),
            [depth],
        )
        near = _polynomial(builder, _ERF_NEAR, builder.fsub(depth, _floats(2.5)))
        far = _polynomial(builder, _ERF_FAR, builder.fsub(root, _floats(3.0)))
        size = builder.select(builder.fcmp_ordered("<", depth, _floats(5.0)), near, far)
        size = builder.fmul(builder.fmul(size, builder.fsub(_floats(1.0), tail)), _floats(2**0.5))
        return builder.bitcast(
            builder.xor(builder.bitcast(size, _INTEGERS), builder.and_(bits, _integers(2**31))), _FLOATS
        )

    return _VECTOR(types.uint64), emit


@intrinsic
def sum_of_rows(
    _: TypingContext,
    tiles: types.Type,
    tile: types.Type,
    offsets: types.Type,
    signs: types.Type,
    first: types.Type,
    last: types.Type,
) -> Intrinsic:
    """Σ ± tiles[tile + offsets[i]] for i from first to last, in 16 bits, which the sum must fit.

    signs: int32, each with its sign in both of its halves.
    """

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        rows, places, pairs = (
            context.make_array(signature.args[place])(context, builder, args[place]).data for place in (0, 2, 3)
        )
        rows = builder.gep(rows, [args[1]])
        sums = cgutils.alloca_once(builder, _SHORTS)
        builder.store(ir.Constant(_SHORTS, None), sums)
        halves = ir.Constant(ir.VectorType(ir.IntType(32), WIDTH // 2), None)
        with cgutils.for_range(builder, args[5], start=args[4]) as loop:
            place, pair = (builder.load(builder.gep(array, [loop.index])) for array in (places, pairs))
            sign = builder.shuffle_vector(builder.insert_element(halves, pair, ir.IntType(32)(0)), halves, halves)
            row = builder.load(builder.bitcast(builder.gep(rows, [place]), _SHORTS.as_pointer()), typ=_SHORTS, align=32)
            builder.store(builder.add(builder.load(sums), builder.mul(row, builder.bitcast(sign, _SHORTS))), sums)
        return builder.sitofp(builder.load(sums), _FLOATS)

    return _VECTOR(tiles, types.intp, offsets, signs, types.intp, types.intp), emit


@intrinsic
def exponential(_: TypingContext, vector: types.Type) -> Intrinsic:
    """Give exp of each element, held within 2^±40."""
    return _VECTOR(_VECTOR), lambda context, builder, signature, args: _exponential(builder, args[0])


@intrinsic
def sigmoid(_: TypingContext, vector: types.Type) -> Intrinsic:
    """Give the logistic function of each element."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        return builder.fdiv(_floats(1.0), builder.fadd(_exponential(builder, builder.fneg(args[0])), _floats(1.0)))

    return _VECTOR(_VECTOR), emit


def _define_operator(symbol: Callable[..., object], instruction: str) -> None:
    @intrinsic
    def apply(_: TypingContext, left: types.Type, right: types.Type) -> Intrinsic:
        def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
            return getattr(builder, instruction)(*args, flags=_FUSED)

        return _VECTOR(_VECTOR, _VECTOR), emit

    @overload(symbol, inline="always", strict=False)
    def implementation(left: types.Type, right: types.Type) -> Callable[..., object] | None:
        return (lambda left, right: apply(left, right)) if left == right == _VECTOR else None


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _lines(
    context: BaseContext,
    builder: ir.IRBuilder,
    array_type: types.Type,
    array: ir.Value,
    index: ir.Value,
    width: ir.Value,
) -> list[ir.Value]:
    data = context.make_array(array_type)(context, builder, array).data
    starts = (builder.add(index, builder.mul(width, width.type(line))) for line in range(SIDE))
    return [builder.bitcast(builder.gep(data, [start]), _LINE.as_pointer()) for start in starts]


def _elements(first: int, count: int) -> ir.Constant:
    return ir.Constant(ir.VectorType(ir.IntType(32), count), [*range(first, first + count)])


@intrinsic
def load_patch(_: TypingContext, array: types.Type, index: types.Type, width: types.Type) -> Intrinsic:
    """Read a patch from an image whose lines are `width` apart."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        parts = [builder.load(line, typ=_LINE, align=4) for line in _lines(context, builder, array, *args)]
        while len(parts) > 1:
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [builder.shuffle_vector(a, b, _elements(0, 2 * a.type.count)) for a, b in pairs]
        return parts[0]

    return _VECTOR(array, types.intp, types.intp), emit


@intrinsic
def add_patch(
    _: TypingContext, array: types.Type, index: types.Type, width: types.Type, vector: types.Type
) -> Intrinsic:
    """Add a vector to a patch of an image whose lines are `width` apart."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> None:
        for number, line in enumerate(_lines(context, builder, array, *args[:3])):
            part = builder.shuffle_vector(args[3], args[3], _elements(number * SIDE, SIDE))
            builder.store(builder.fadd(builder.load(line, typ=_LINE, align=4), part), line, align=4)

    return types.void(array, types.intp, types.intp, _VECTOR), emit


@intrinsic
def interleaved(_: TypingContext, first: types.Type, second: types.Type) -> Intrinsic:
    """Their elements in turn, as two vectors."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        order = [half + lane // 2 + lane % 2 * WIDTH for half in (0, WIDTH // 2) for lane in range(WIDTH)]
        halves = [
            builder.shuffle_vector(*args, ir.Constant(_INTEGERS, lanes)) for lanes in (order[:WIDTH], order[WIDTH:])
        ]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(_VECTOR, 2)(_VECTOR, _VECTOR), emit
