"""What Numba has no words for: unaligned access through a pointer to bytes, atomics, hints, and 64 bytes at a time."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def _address(builder: Any, base: Any, offset: Any, kind: Any) -> Any:
    return builder.bitcast(builder.gep(base, [offset]), kind.as_pointer())


def _loader(bits: int) -> Any:
    def load(_context: Any, base: Any, offset: Any) -> Any:
        def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            value = builder.load(_address(builder, args[0], args[1], ir.IntType(bits)), align=1)
            return builder.zext(value, ir.IntType(64))

        return types.int64(base, types.int64), generate

    return intrinsic(load)


def _storer(bits: int) -> Any:
    def store(_context: Any, base: Any, offset: Any, value: Any) -> Any:
        def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
            kind = ir.IntType(bits)
            builder.store(builder.trunc(args[2], kind), _address(builder, args[0], args[1], kind), align=1)

        return types.void(base, types.int64, types.int64), generate

    return intrinsic(store)


def _copy16(_context: Any, target: Any, to: Any, source: Any, at: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        kind = ir.VectorType(ir.IntType(8), 16)
        value = builder.load(_address(builder, args[2], args[3], kind), align=1)
        builder.store(value, _address(builder, args[0], args[1], kind), align=1)

    return types.void(target, types.int64, source, types.int64), generate


def _copy15(_context: Any, target: Any, to: Any, source: Any, at: Any) -> Any:
    """And a zero after them."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        kind = ir.VectorType(ir.IntType(8), 16)
        value = builder.and_(builder.load(_address(builder, args[2], args[3], kind), align=1), kind([0xFF] * 15 + [0]))
        builder.store(value, _address(builder, args[0], args[1], kind), align=1)

    return types.void(target, types.int64, source, types.int64), generate


def _copy_masked(_context: Any, target: Any, to: Any, source: Any, at: Any, masks: Any, mask: Any) -> Any:
    """Copy 16 bytes, keeping the bits that the 16 at `mask` have, and setting those that the next 16 have."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        kind = ir.VectorType(ir.IntType(8), 16)
        value, kept, added = (
            builder.load(_address(builder, base, offset, kind), align=1)
            for base, offset in (args[2:4], args[4:6], (args[4], builder.add(args[5], args[5].type(16))))
        )
        builder.store(builder.or_(builder.and_(value, kept), added), _address(builder, args[0], args[1], kind), align=1)

    return types.void(target, types.int64, source, types.int64, masks, types.int64), generate


def _acquire(_context: Any, base: Any, offset: Any) -> Any:
    """Load 8 aligned bytes, and from then on see all that the thread which released them had written."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.load_atomic(_address(builder, args[0], args[1], ir.IntType(64)), "acquire", 8)

    return types.int64(base, types.int64), generate


def _release(_context: Any, base: Any, offset: Any, value: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        builder.store_atomic(args[2], _address(builder, args[0], args[1], ir.IntType(64)), "release", 8)

    return types.void(base, types.int64, types.int64), generate


def _advanced(_context: Any, base: Any, offset: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.gep(args[0], [args[1]])

    return base(base, types.int64), generate


def _likely(_context: Any, condition: Any) -> Any:
    """Keeps the registers for the common case."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        bit = ir.IntType(1)
        function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(bit, [bit, bit]), "llvm.expect.i1")
        return builder.call(function, [args[0], bit(1)])

    return types.boolean(types.boolean), generate


def _prefetch(_context: Any, base: Any, offset: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        word = ir.IntType(32)
        byte = ir.IntType(8)
        kind = ir.FunctionType(ir.VoidType(), [byte.as_pointer(), word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [_address(builder, args[0], args[1], byte), word(0), word(3), word(1)])

    return types.void(base, types.int64), generate


def _times(_context: Any, a: Any, b: Any) -> Any:
    """Multiplication that wraps around; Numba's own assumes that it never does."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.mul(args[0], args[1])

    return types.int64(types.int64, types.int64), generate


def _places(_context: Any, text: Any, at: Any) -> Any:
    """For 64 bytes from `at`, a bit each: those before which a cut is worth asking about, and those beyond ASCII.

    Not worth it: within a run of letters of one case, after a word's capital or its space, and within indentation.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.VectorType(ir.IntType(8), 64)
        a, b, c = (
            builder.load(_address(builder, args[0], builder.add(args[1], args[1].type(step)), kind), align=1)
            for step in (-1, 0, 1)
        )

        def within(values: Any, first: int, last: int) -> Any:
            held = builder.icmp_unsigned("<=", builder.sub(values, kind([first] * 64)), kind([last - first] * 64))
            return builder.bitcast(held, ir.IntType(64))

        both, either = builder.and_, builder.or_
        capital = within(a, *b"AZ")
        in_word = either(both(either(within(a, *b"az"), capital), within(b, *b"az")), both(capital, within(b, *b"AZ")))
        spaced = both(within(a, *b"  "), either(within(b, *b"!~"), both(within(b, *b"  "), within(c, *b"  "))))
        wide = either(within(a, 0x80, 0xFF), within(b, 0x80, 0xFF))
        return context.make_tuple(builder, signature.return_type, [builder.not_(either(in_word, spaced)), wide])

    return types.UniTuple(types.int64, 2)(text, types.int64), generate


def _lowest_bit(_context: Any, bits: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(0))

    return types.int64(types.int64), generate


def _without_lowest_bit(_context: Any, bits: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.and_(args[0], builder.sub(args[0], args[0].type(1)))

    return types.int64(types.int64), generate


load8, load16, load32, load64 = map(_loader, (8, 16, 32, 64))
store32, store64 = map(_storer, (32, 64))
copy16: Any = intrinsic(_copy16)
copy15: Any = intrinsic(_copy15)
acquire: Any = intrinsic(_acquire)
release: Any = intrinsic(_release)
advanced: Any = intrinsic(_advanced)
likely: Any = intrinsic(_likely)
copy_masked: Any = intrinsic(_copy_masked)
prefetch: Any = intrinsic(_prefetch)
times: Any = intrinsic(_times)
places: Any = intrinsic(_places)
lowest_bit: Any = intrinsic(_lowest_bit)
without_lowest_bit: Any = intrinsic(_without_lowest_bit)
