"""Jinja's sandbox, with a meter: a template that runs away is stopped by counts, which no clock can change."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sized
from functools import wraps
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment

_BASE_STEPS = 200_000
_CALL_STEPS = 32
_BASE_SIZE = 1 << 20
_DICT_ATTRIBUTES = frozenset(dir(dict))
_LOOP_FACTS = frozenset(("first", "last", "index", "index0", "length"))
# Filters and methods whose result can be far larger than their arguments.
_WIDENING = {"center", "ljust", "rjust", "zfill", "batch", "slice", "round", "to_bytes"}
_REPEATING = {"indent", "expandtabs", "tojson", "wordwrap", "replace", "translate", "join", "format", "format_map"}
_WIDE_FIELD = re.compile(r"[%:.][^\s%{}]{0,3}\d{7}|%\*|:[^{}\s]{0,3}\{")
_BUFFERING = (nodes.Macro, nodes.AssignBlock, nodes.FilterBlock, nodes.CallBlock)


class Runaway(jinja2.TemplateRuntimeError):
    def __init__(self) -> None:
        super().__init__("it loops or grows without end")


class Sandbox(ImmutableSandboxedEnvironment):
    """Set up as `transformers` does it. Call `allow` before each rendering."""

    intercepted_binops = frozenset(("*", "**", "%"))

    def __init__(self, extensions: list[Any], filters: Mapping[str, Callable[..., Any]]) -> None:
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=extensions)
        self.filters |= filters
        del self.filters["random"], self.globals["lipsum"]  # rows must be reproducible
        for name in self.filters.keys() & (_WIDENING | _REPEATING):
            self.filters[name] = self._guarded(name, self.filters[name])
        self.filters |= {"_loop": self._loop, "_store": self._store, "_buffer": self._buffer}
        self.allow(0)

    def allow(self, input_size: int) -> None:
        """Start the meter for an input of this many characters."""
        self.largest = _BASE_SIZE + 4 * input_size
        self._steps = _BASE_STEPS + 16 * input_size
        self._buffer_room = 8 * self.largest

    def metered(self, tree: nodes.Template) -> jinja2.Template:
        """Loops, variables and captured output are the only ways to work or grow more than the template is long."""
        for loop in tree.find_all(nodes.For):
            loop.iter = _through("_loop", loop.iter)
        for assignment in tree.find_all(nodes.Assign):
            if not isinstance(assignment.node, nodes.Const | nodes.Name | nodes.Getattr | nodes.Test | nodes.Compare):
                assignment.node = _through("_store", assignment.node)
        for scope in tree.find_all(nodes.With):
            scope.values = [_through("_store", value) for value in scope.values]
        blocks = [*tree.find_all(_BUFFERING), *(loop for loop in tree.find_all(nodes.For) if loop.recursive)]
        for output in {id(output): output for block in blocks for output in block.find_all(nodes.Output)}.values():
            output.nodes = [_through("_buffer", child) for child in output.nodes]
        tree.set_environment(self)
        return self.from_string(tree)

    def getattr(self, obj: Any, attribute: str) -> Any:
        """`message.role` and `loop.first` are most of what templates do, and the general checks are slow."""
        if type(obj) is dict and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        if type(obj) is LoopContext and attribute in _LOOP_FACTS:
            return getattr(obj, attribute)
        return super().getattr(obj, attribute)

    def call(self, context: Context, obj: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._spend(_CALL_STEPS)
        name = getattr(obj, "__name__", None)
        if name in _WIDENING or name in _REPEATING:
            self._foresee(name, getattr(getattr(obj, "__wrapped__", obj), "__self__", ""), *args, *kwargs.values())
        elif isinstance(obj, LoopContext) and args:
            args = (self._loop(context, args[0]), *args[1:])
        for argument in (*args, *kwargs.values()):
            self._check(len(argument) if isinstance(argument, str | list) else 0)
        return super().call(context, obj, *args, **kwargs)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "%" and isinstance(left, str):
            self._foresee("format", left, right)
        elif operator != "%" and isinstance(left, int) and isinstance(right, int):
            bits = left.bit_length() * right if operator == "**" else left.bit_length() + right.bit_length()
            self._check(bits << 8)
        elif operator == "*" and (isinstance(left, int) or isinstance(right, int)):
            count, repeated = (left, right) if isinstance(left, int) else (right, left)
            self._check(count * size_of(repeated, self.largest) if isinstance(repeated, Sized) else 0)
        return self.binop_table[operator](left, right)

    @jinja2.pass_context  # which also keeps the compiler from running it once, ahead of time
    def _loop(self, _: Context, items: Any) -> Any:
        items = items if hasattr(items, "__len__") else list(items)
        self._spend(len(items))
        return items

    @jinja2.pass_context
    def _store(self, _: Context, value: Any) -> Any:
        size = len(value) if isinstance(value, str) else size_of(value, self.largest)
        self._check(size)
        self._spend(size >> 10)
        return value

    @jinja2.pass_context
    def _buffer(self, _: Context, value: Any) -> str:
        text = str(value)
        self._buffer_room -= len(text)
        if self._buffer_room < 0:
            raise Runaway
        return text

    def _guarded(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        first = int(hasattr(function, "jinja_pass_arg"))

        @wraps(function)
        def guarded(*args: Any, **kwargs: Any) -> Any:
            if name == "join":
                args = (*args[:first], list(args[first]), *args[first + 1 :])
            self._foresee(name, *args[first:], *kwargs.values())
            return function(*args, **kwargs)

        return guarded

    def _foresee(self, name: str, subject: Any, *arguments: Any) -> None:
        """Refuse a call by the size of its result, before that is made."""
        number = max((abs(argument) for argument in arguments if isinstance(argument, int)), default=0)
        texts = [argument for argument in (subject, *arguments) if isinstance(argument, str)]
        if name in _WIDENING:
            self._check(number)
        elif name == "replace" and len(texts) >= 3:
            self._check(texts[0].count(texts[1]) * len(texts[2]))
        elif name == "join":
            items = max((len(each) for each in (subject, *arguments) if isinstance(each, list | tuple)), default=0)
            self._check(items * sum(map(len, texts)) if items else min(map(len, texts), default=0) ** 2)
        elif name.startswith("format") and isinstance(subject, str):
            fields = subject.count("%") + subject.count("{")
            wide = self.largest + 1 if _WIDE_FIELD.search(subject) else 0
            self._check(wide + fields * size_of(arguments, self.largest) // 16)
        elif arguments:
            lines = sum(map(subject.count, "\n\t")) + 1 if isinstance(subject, str) else size_of(subject, self.largest)
            self._check(lines * max(number, *(size_of(argument, self.largest) for argument in arguments)) // 16)

    def _spend(self, steps: int) -> None:
        self._steps -= steps
        if self._steps < 0:
            raise Runaway

    def _check(self, size: int) -> None:
        if size > self.largest:
            raise Runaway


def size_of(value: Any, enough: float = float("inf")) -> int:
    """About the characters that a value takes when printed. Counting stops once there are `enough`."""
    size, waiting = 0, [value]
    while waiting and size <= enough:
        value = waiting.pop()
        if isinstance(value, str):
            size += len(value) + 1
        elif isinstance(value, dict | list | tuple):
            inner: Iterable[Any] = value.values() if isinstance(value, dict) else value
            size += 4 * len(value) + 1
            waiting += inner
        else:
            size += 1 + (value.bit_length() >> 2 if isinstance(value, int) else 0)
    return size


def _through(name: str, node: nodes.Node) -> nodes.Expr:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)
