"""Unaligned access to memory through a pointer to bytes, and prefetching, which Numba has no words for."""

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


def _prefetch(_context: Any, base: Any, offset: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [args[0].type, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.gep(args[0], [args[1]]), word(0), word(3), word(1)])

    return types.void(base, types.int64), generate


def _times(_context: Any, a: Any, b: Any) -> Any:
    """Multiplication that wraps around; Numba's own assumes that it never does."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.mul(args[0], args[1])

    return types.int64(types.int64, types.int64), generate


load8, load16, load32, load64 = map(_loader, (8, 16, 32, 64))
store32, store64 = map(_storer, (32, 64))
copy16: Any = intrinsic(_copy16)
prefetch: Any = intrinsic(_prefetch)
times: Any = intrinsic(_times)
