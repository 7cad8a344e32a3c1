"""Compile the memo's loops with Numba into one object file. This runs in a child process of native.py."""

from __future__ import annotations

import os
import sys
from importlib import import_module

import llvmlite.binding as llvm
import numba

from streamtok.encode.memo import native
from streamtok.encode.memo.layout import SIGNATURES

_PROVIDED = ("llvm.", "memcpy", "memmove", "memset")


def build() -> bytes:
    pointer, integer = numba.types.CPointer, numba.types.int64
    kinds = {"b": pointer(numba.types.uint8), "i": pointer(numba.types.int32), "q": pointer(integer), "n": integer}
    module = llvm.parse_assembly("")
    for path, signature in SIGNATURES.items():
        home, name = path.split(".")
        compiler = numba.cfunc(integer(*(kinds[kind] for kind in signature)), error_model="numpy", forceinline=True)
        compiled = compiler(getattr(import_module(f"streamtok.encode.memo.{home}"), name))
        part = llvm.parse_assembly(compiled.inspect_llvm())
        for function in part.functions:
            if function.name == compiled.native_name:
                function.name = native.SYMBOL_PREFIX + path
            elif not function.is_declaration:
                function.linkage = "internal"
        module.link_in(part)
    machine = native.target_machine()
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
    passes.getModulePassManager().run(module, passes)
    needed = [f.name for f in module.functions if f.is_declaration and not f.name.startswith(_PROVIDED)]
    if needed:
        raise RuntimeError(f"the loops call into Numba: {needed}")
    return bytes(machine.emit_object(module))


def main() -> None:
    sys.stdout.buffer.write(build())
    sys.stdout.flush()
    os._exit(0)  # the parent is waiting, and tearing Numba down takes a while
