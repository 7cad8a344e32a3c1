"""Find the assistant's turns in a rendered conversation.

Without `{% generation %}` marks, a turn begins where the prompt for it ends, and ends where the conversation up to
and with it does. That holds only if the template writes those beginnings as it writes them in the whole, which is
checked for each turn.
"""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from os.path import commonprefix
from typing import Any, NamedTuple

from streamtok.errors import UsageError
from streamtok.rows.conversation import BadConversation, Conversation, Message
from streamtok.rows.template import ChatTemplate, RunawayTemplate

Span = tuple[int, int]

# Each turn takes two renderings of all that is before it.
MOST_DERIVED_TURNS = 500
_STAND_IN = "\ue000Some text that stands in for a message\ue001"
_MARKS = "Pass --chat-template with {% generation %} marks"


class _Frame(NamedTuple):
    """What the template writes around plain messages of some roles."""

    parts: list[str]  # before each message, and after the last
    turns: list[tuple[int, int, int]]  # a message, and how far its turn reaches before and after its content


class Turns:
    def __init__(self, template: ChatTemplate, added_tokens: Collection[str], eos_token: str) -> None:
        self._template, self._eos_token = template, eos_token
        self._frame = lru_cache(256)(self._frame_of)
        closing = ""
        self._stand_in: str | list[Message] = _STAND_IN
        try:
            text = template.render(_exchange(_STAND_IN))
            # Templates for images may read only lists of parts, and pass over a string without a word.
            parts = [{"type": "text", "text": _STAND_IN}]
            if _STAND_IN not in text and _STAND_IN in (parted := template.render(_exchange(parts))):
                text, self._stand_in = parted, parts
            closing = text.partition(_STAND_IN)[2].strip()
        except RunawayTemplate as error:
            raise UsageError(f"{error}.") from None
        except BadConversation:
            pass  # it may want something else of a conversation, such as a system message
        self._closing = closing  # if there is none, whitespace is all that ends a turn
        self._added_tokens = sorted((token for token in added_tokens if token.strip()), key=len, reverse=True)
        # A turn may close with a run of tokens. One that leads on to text is the start of a header instead.
        run = first = self._token_at(closing, 0)
        while token := self._token_at(closing, len(run)):
            run += token
        self._ends_of_turn = [end for end in dict.fromkeys([run if run == closing else first, first]) if end]

    def render(self, conversation: Conversation) -> tuple[str, list[Span]]:
        """The text, and the characters of it that are trained on."""
        messages, tools, given = conversation
        if self._template.has_marks:
            text, spans = self._marked(conversation)
        else:
            text = self._template.render(messages, tools)
            if tools is None and (framed := self._framed(text, messages, given)) is not None:
                return text, framed
            spans = self._derived(text, messages, tools, given)
        self._check_contents_are_written(text, messages)
        self._check_calls_are_written(text, messages, tools)
        return text, spans

    def _check_contents_are_written(self, text: str, messages: list[Message]) -> None:
        """A template takes strings or lists of parts. Given the other, many write nothing, or Python's notation."""
        for message in messages:
            if not (content := message.get("content")) or message["role"] == "tool":
                continue
            if isinstance(content, list) and str(content) in text:
                raise BadConversation("the chat template does not read a content that is a list. Make it a string")
            if isinstance(content, str) and isinstance(self._stand_in, list) and message["role"] == "assistant":
                raise BadConversation("the chat template does not read a content that is a string. Make it a list")

    def _check_calls_are_written(self, text: str, messages: list[Message], tools: Any) -> None:
        if not any(message.get("tool_calls") for message in messages):
            return
        without = [{key: value for key, value in each.items() if key != "tool_calls"} for each in messages]
        try:
            ignored = self._template.render(without, tools) == text
        except BadConversation:
            return
        if ignored:
            raise BadConversation(
                "the chat template writes nothing of the tool calls. Pass --chat-template with one that does"
            )

    def _marked(self, conversation: Conversation) -> tuple[str, list[Span]]:
        messages, tools, given = conversation
        text, spans = self._template.render_marked(messages, tools)
        if any(message["role"] == "assistant" for message in messages[:given]):
            spans = spans[len(self._template.render_marked(messages[:given], tools)[1]) :]
        wanted = _trained(messages, given)
        turns = [index for index in range(given, len(messages)) if messages[index]["role"] == "assistant"]
        if len(wanted) == len(turns):
            return text, spans
        if len(spans) != len(turns):
            raise BadConversation(
                'a message has "weight": 0, and the chat template does not mark each turn once. '
                "Pass --chat-template with one that does"
            )
        span_of = dict(zip(turns, spans, strict=True))
        return text, [span_of[index] for index in wanted]

    def _framed(self, text: str, messages: list[Message], given: int) -> list[Span] | None:
        """The quick way: most conversations are nothing but their contents, set in the frame for their roles."""
        if len(messages) > 64 or not (frame := self._frame(tuple([message["role"] for message in messages]), given)):
            return None
        bounds, at = [], 0
        for part, message in zip(frame.parts, messages, strict=False):
            content = message.get("content")
            if len(message) != 2 or type(content) is not str or not content or content.strip() != content:
                return None
            start = at + len(part)
            if not (text.startswith(part, at) and text.startswith(content, start)):
                return None
            at = start + len(content)
            bounds.append((start, at))
        if text[at:] != frame.parts[-1]:
            return None
        return [(bounds[index][0] - before, bounds[index][1] + after) for index, before, after in frame.turns]

    def _frame_of(self, roles: tuple[str, ...], given: int) -> _Frame | None:
        contents = [f"{_STAND_IN}{index}." for index in range(len(roles))]
        messages = [{"role": role, "content": content} for role, content in zip(roles, contents, strict=True)]
        with suppress(BadConversation, ValueError):
            text = self._template.render(messages)
            parts, starts, at = [], [], 0
            for content in contents:
                starts.append(text.index(content, at))
                parts.append(text[at : starts[-1]])
                at = starts[-1] + len(content)
            spans = zip(_trained(messages, given), self._derived(text, messages, None, given), strict=True)
            turns = [(i, starts[i] - start, end - starts[i] - len(contents[i])) for i, (start, end) in spans]
            return _Frame([*parts, text[at:]], turns)
        return None

    def _derived(self, text: str, messages: list[Message], tools: Any, given: int) -> list[Span]:
        trained = _trained(messages, given)
        if len(trained) > MOST_DERIVED_TURNS:
            raise BadConversation(f"the assistant has over {MOST_DERIVED_TURNS} turns, too many to derive. {_MARKS}")
        spans: list[Span] = []
        for index in trained:
            through = text if index == len(messages) - 1 else self._template.render(messages[: index + 1], tools)
            start = self._start(through, messages[:index], tools)
            end = self._end(through, text, start)
            if end is None or (spans and start < spans[-1][0]):
                raise _rewrites(index)
            said = str(messages[index].get("content", "")).strip() or messages[index].get("tool_calls")
            if said and self._closing.startswith(text[start:end].strip()):
                raise BadConversation(
                    f"the chat template writes nothing of the text or tool calls of message {index + 1}. "
                    "Pass --chat-template with one that does"
                )
            spans.append((start, end))
        return spans

    def _start(self, through: str, before: list[Message], tools: Any) -> int:
        """Where the turn begins that ends `through`."""
        prompt = self._template.render(before, tools, prompt=True) if before else ""
        if prompt and self._template.prompts and through.startswith(prompt):
            return len(prompt)
        # There is no prompt, or it holds more than the turn's header: see where another answer would begin.
        other = self._template.render([*before, {"role": "assistant", "content": self._stand_in}], tools)
        header, found, _ = other.rpartition(_STAND_IN)
        alike = [header.rstrip(" "), through, *([prompt] if prompt and self._template.prompts else [])]
        shared = commonprefix(alike)  # noqa: RUF071
        earlier = self._template.render(before, tools) if before else ""
        if not found or not shared.startswith(self._without_eos(earlier).rstrip()):
            raise _rewrites(len(before))
        return len(shared)

    def _end(self, through: str, text: str, start: int) -> int | None:
        """After the end-of-turn token. The model is never asked for what follows it. None if `text` differs."""
        found = [(through.rfind(mark, start), mark) for mark in self._ends_of_turn]
        found = [(at, mark) for at, mark in found if at >= 0]
        for at, mark in found:
            if text.startswith(through[: at + len(mark)]):
                return at + len(mark)
        for at, _ in found:  # some templates end the last turn with another token than the earlier ones
            if text.startswith(through[:at]) and (token := self._token_at(text, at)):
                return at + len(token)
        if not text.startswith(through):  # some templates end the whole conversation with the end token
            through = self._without_eos(through)
        through = through.rstrip() if self._closing else through
        return max(start, len(through)) if text.startswith(through) else None

    def _token_at(self, text: str, at: int) -> str:
        return next((token for token in self._added_tokens if text.startswith(token, at)), "")

    def _without_eos(self, text: str) -> str:
        stripped = text.rstrip()
        return stripped.removesuffix(self._eos_token) if stripped.endswith(self._eos_token) else text


def _exchange(answer: str | list[Message]) -> list[Message]:
    question = "Hi" if isinstance(answer, str) else [{"type": "text", "text": "Hi"}]
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]


def _trained(messages: list[Message], given: int) -> list[int]:
    """Those of the assistant, unless they are in the prompt or have a weight of 0."""
    numbered = enumerate(messages[given:], given)
    return [index for index, message in numbered if message["role"] == "assistant" and message.get("weight") != 0]


def _rewrites(index: int) -> BadConversation:
    return BadConversation(
        f"the chat template rewrites earlier turns as the conversation grows, so the tokens of message {index + 1} "
        f"cannot be found reliably. {_MARKS}"
    )
