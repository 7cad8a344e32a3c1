"""Render a chat template to the text that `transformers` gives."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser

from streamtok.errors import UsageError
from streamtok.rows.conversation import BadConversation, Message
from streamtok.rows.sandbox import Runaway, Sandbox, size_of

# What `strftime_now` gives. Today's date would make other rows tomorrow.
TEMPLATE_DATE = datetime(2024, 7, 26)


class RunawayTemplate(BadConversation):
    pass


class Generated(str):
    """Output from between `{% generation %}` and `{% endgeneration %}`."""

    __slots__ = ()


class _Generation(Extension):
    tags = {"generation"}  # noqa: RUF012
    calls = 0

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        self.found = True
        return nodes.CallBlock(self.call_method("mark"), [], [], body, lineno=line)

    def mark(self, caller: Callable[[], str]) -> str:
        self.calls += 1
        return Generated(caller())


class ChatTemplate:
    def __init__(self, source: str, tokens: Mapping[str, str]) -> None:
        """`tokens` are `bos_token` and the like."""
        self._sandbox = Sandbox([_Generation, loopcontrols], {"tojson": _to_json})
        generation = self._sandbox.extensions[_Generation.identifier]
        assert isinstance(generation, _Generation)
        self._generation = generation
        try:
            tree = self._sandbox.parse(source)
            self.prompts = any(name.name == "add_generation_prompt" for name in tree.find_all(nodes.Name))
            self.needs = _unguarded_names(tree)
            self._template = self._sandbox.metered(tree)
        except (jinja2.TemplateSyntaxError, RecursionError, SyntaxError) as error:
            place = f" at line {error.lineno}" if isinstance(error, jinja2.TemplateSyntaxError) else ""
            raise UsageError(
                f"The chat template is not valid Jinja{place}: {str(error).rstrip('.')}. "
                "Pass a mended one with --chat-template FILE."
            ) from None
        self.has_marks = hasattr(generation, "found")
        functions = {"raise_exception": _raise, "strftime_now": lambda form: TEMPLATE_DATE.strftime(form)}
        self._variables = {**self._sandbox.globals, **functions, **tokens, "documents": None}

    def render(self, messages: list[Message], tools: Any = None, *, prompt: bool = False) -> str:
        """With `prompt`, the text ends in the header of a new turn of the assistant."""
        return "".join(self._parts(messages, tools, prompt, 0))

    def render_marked(self, messages: list[Message], tools: Any) -> tuple[str, list[tuple[int, int]]]:
        """The text, and the spans that the template marks as generated."""
        parts, spans, at = self._parts(messages, tools, False, 0), [], 0
        for part in parts:
            if type(part) is Generated:
                spans.append((at, at + len(part)))
            at += len(part)
        if len(spans) != self._generation.calls:
            raise BadConversation(
                "the chat template has {% generation %} inside a macro or block, where its place in the text is lost. "
                "Pass --chat-template with the marks outside"
            )
        return "".join(parts), spans

    def _parts(self, messages: list[Message], tools: Any, prompt: bool, input_size: int) -> list[str]:
        variables = {**self._variables, "messages": messages, "tools": tools, "add_generation_prompt": prompt}
        self._sandbox.allow(input_size)
        self._generation.calls = 0
        parts, room = [], self._sandbox.largest
        try:
            for part in self._template.root_render_func(self._template.new_context(variables, shared=True)):
                parts.append(part)
                room -= len(part)
                if room < 0:
                    raise Runaway
        except (Runaway, RecursionError):
            if input_size:
                raise RunawayTemplate("the chat template loops or grows without end. Mend the template") from None
            # Measuring the input takes as long as rendering it, so only the few that need more room are measured.
            return self._parts(messages, tools, prompt, size_of([messages, tools]))
        except MemoryError:
            raise
        except Exception as error:  # a template can raise anything
            cause = str(error)[:300].rstrip(".") or type(error).__name__
            raise BadConversation(f"the chat template failed: {cause}. Mend the record") from None
        return parts


def _unguarded_names(tree: nodes.Template) -> set[str]:
    """The variables that the template reads, and never sets, tests or gives a default."""
    guards: list[nodes.Node] = [node.node for node in tree.find_all(nodes.Test)]
    guards += [node.node for node in tree.find_all(nodes.Filter) if node.name in ("default", "d") and node.node]
    guards += [node.test for node in tree.find_all(nodes.If)] + [node.test for node in tree.find_all(nodes.CondExpr)]
    guards += [node.left for node in tree.find_all((nodes.Or, nodes.And))]
    guards += [name for name in tree.find_all(nodes.Name) if name.ctx != "load"]
    return {name.name for name in tree.find_all(nodes.Name)} - {n.name for n in guards if isinstance(n, nodes.Name)}


def _raise(message: str) -> NoReturn:
    raise jinja2.TemplateError(str(message))


def _to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    """Jinja's own filter escapes HTML and sorts keys."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)
