"""What compiled code needs of the processor, and Numba has no word for."""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from torchmc.compiled import INLINE_SETTINGS

BLOCK = 8  # `count_below` compares this many limits at once
_TAYLOR = tuple((1 / math.factorial(n), 1 / math.factorial(n + 1)) for n in range(12, -1, -2))
_ROUNDER = 1.5 * 2**52  # adding it rounds a float to an integer, which is then its low bits
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_instruction: Callable[[Callable], Any] = intrinsic


@numba.njit(fastmath={"contract"}, **INLINE_SETTINGS)
def exp(x: float) -> float:
    """e**x for x <= 0, to a few units in the last place. Unlike a call to the C library's, a loop of it vectorises."""
    bounded = max(x, -708.0)
    shifted = bounded * (1 / (_LN2_HIGH + _LN2_LOW)) + _ROUNDER
    rest = bounded - (shifted - _ROUNDER) * _LN2_HIGH - (shifted - _ROUNDER) * _LN2_LOW
    even = odd = 0.0  # two short chains of operations overlap, where one long chain would not
    for of_even, of_odd in _TAYLOR:
        even = even * (rest * rest) + of_even
        odd = odd * (rest * rest) + of_odd
    power_of_two = np.int64((np.float64(shifted).view(np.int64) + 1023) << 52).view(np.float64)
    return (even + rest * odd) * power_of_two if x > -708 else 0.0


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [context.cast(builder, arguments[1], signature.args[1], types.int64)])


@_instruction
def take_next(typing: Any, counter: Any) -> Any:
    """counter[0], which is then raised by 1. No two threads get the same number."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        return builder.atomic_rmw("add", data, ir.IntType(64)(1), "monotonic")

    return types.int64(counter), generate


@_instruction
def after(typing: Any, i: Any) -> Any:
    """i + 1, hidden from the optimiser, which then leaves the loop rolled.

    An unrolled loop has several exits to mispredict, and that costs more than it saves when trips are few and vary.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = ir.IntType(64)
        return builder.asm(ir.FunctionType(word, [word]), "", "=r,0", [builder.add(arguments[0], word(1))], False)

    return types.uint64(types.uint64), generate


@_instruction
def choose(typing: Any, condition: Any, yes: Any, no: Any) -> Any:
    """`yes if condition else no`, with the compiler told not to branch: it would mispredict."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = ir.IntType(64)
        hide = ir.FunctionType(word, [word])
        both = [builder.asm(hide, "", "=r,0", [builder.bitcast(value, word)], False) for value in arguments[1:]]
        chosen = builder.select(arguments[0], *both)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return builder.bitcast(chosen, arguments[1].type)

    return yes(types.boolean, yes, yes), generate


@_instruction
def prefetch(typing: Any, array: Any, at: Any) -> Any:
    """Start fetching array[at] from memory. An address outside the array is harmless."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        address = builder.bitcast(_address(context, builder, signature, arguments), cgutils.voidptr_t)
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, word(0), word(3), word(1)])
        return context.get_dummy_value()

    return types.void(array, at), generate


@_instruction
def count_below(typing: Any, limits: Any, at: Any, draw: Any) -> Any:
    """How many of the int32 `limits[at : at + BLOCK]` are under the draw: one vector comparison, and no branch."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.IntType(32), BLOCK)
        row = builder.load(
            builder.bitcast(_address(context, builder, signature, arguments), vector.as_pointer()), align=4
        )
        value = context.cast(builder, arguments[2], signature.args[2], types.int32)
        one = builder.insert_element(vector(ir.Undefined), value, ir.IntType(32)(0))
        every = builder.shuffle_vector(one, one, vector([0] * BLOCK))
        bits = builder.bitcast(builder.icmp_signed("<", row, every), ir.IntType(BLOCK))
        return builder.ctpop(builder.zext(bits, ir.IntType(64)))

    return types.int64(limits, at, draw), generate


@_instruction
def trailing_zeros(typing: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.false_bit)

    return types.uint64(types.uint64), generate
