"""The usual shapes of a chat record, brought to one."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

Message = dict[str, Any]

_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant", "observation": "tool", "function_call": "assistant"}
_SHAREGPT_ROLES |= {"chatgpt": "assistant", "model": "assistant", "function_response": "tool"}
_SHAREGPT_ROLES |= {role: role for role in ("system", "user", "assistant", "tool")}
_REASONING = ("reasoning_content", "thinking", "reasoning")


class BadConversation(Exception):
    """Its text is the cause and the remedy, without a last full stop."""


class Conversation(NamedTuple):
    messages: list[Message]
    tools: list[Any] | None
    given: int = 0  # messages that are a prompt: not trained on, even if they are the assistant's


def read_conversation(record: dict[str, Any], field: str | None) -> Conversation:
    """`field` names the messages where they are not under a usual name."""
    given = 0
    if field is not None:
        if (value := _at(record, field)) is None:
            raise _absent(f'"{field}"', record)
        messages = _messages(value, field)
    elif record.get("messages") is not None:
        messages = _messages(record["messages"], "messages")
    elif record.get("conversations") is not None:
        messages = _messages(record["conversations"], "conversations")
    elif record.get("prompt") is not None and record.get("completion") is not None:
        messages = _turns(record, "prompt", "user")
        given = len(messages)
        messages += _turns(record, "completion", "assistant")
    else:
        raise _absent('"messages", "conversations", or "prompt" and "completion"', record)
    if record.get("system") and messages[0]["role"] != "system":
        messages.insert(0, _message({"role": "system", "content": record["system"]}))
        given += bool(given)
    tools = record.get("tools")
    return Conversation(messages, None if tools is None else _tools(tools), given)


def _absent(wanted: str, record: dict[str, Any]) -> BadConversation:
    has = ", ".join(f'"{name[:60]}"' for name in list(record)[:20]) or "none"
    return BadConversation(f"no field {wanted} (it has {has}). Name the list of messages with --field")


def _at(record: dict[str, Any], path: str) -> Any:
    value: Any = record
    for name in [path] if path in record else path.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _turns(record: dict[str, Any], name: str, role: str) -> list[Message]:
    value = record[name]
    return [{"role": role, "content": value}] if isinstance(value, str) else _messages(value, name)


def _messages(value: Any, name: str) -> list[Message]:
    if isinstance(value, str) and value.startswith("["):  # as in CSV
        value = _parsed(value, f'field "{name}"')
    if not isinstance(value, list) or not value:
        raise BadConversation(f'field "{name}" is not a list of one or more messages. Mend the record')
    return [
        message
        if type(message) is dict
        and len(message) == 2
        and type(message.get("role")) is type(message.get("content")) is str
        else _message(message)
        for message in value
    ]


def _message(given: Any) -> Message:
    """As in `transformers`, a null field is an absent one, and reasoning goes by each of its names."""
    message = {key: value for key, value in given.items() if value is not None} if isinstance(given, dict) else {}
    if "from" in message and "role" not in message:
        message = _from_sharegpt(message)
    if not isinstance(message.get("role"), str):
        raise BadConversation('a message is not an object with a "role" or a "from". Mend the record')
    if not isinstance(message.get("content", "" if message.get("tool_calls") else None), str | list | dict):
        raise BadConversation(f"a message of {message['role'][:60]!r} has no text. Mend the record")
    for name in _REASONING:
        if name in message:
            return {"thinking": message[name], **message, "reasoning_content": message[name]}
    return message


def _from_sharegpt(turn: Message) -> Message:
    speaker = str(turn.pop("from"))
    if speaker not in _SHAREGPT_ROLES:
        raise BadConversation(f'"from" is {speaker[:60]!r}, not one of {", ".join(_SHAREGPT_ROLES)}. Mend the record')
    message = {"role": _SHAREGPT_ROLES[speaker], "content": turn.pop("value", None)} | turn
    if speaker == "function_call":
        calls = _parsed(message["content"], "a function_call")
        calls = calls if isinstance(calls, list) else [calls]
        message |= {"content": "", "tool_calls": [{"type": "function", "function": call} for call in calls]}
    return message


def _tools(value: Any) -> list[Any] | None:
    """Tables often hold tools as JSON text, since their shapes differ."""
    tools = _parsed(value, '"tools"') if value != "" else None
    if tools is not None and not (isinstance(tools, list) and all(isinstance(tool, dict) for tool in tools)):
        raise BadConversation('field "tools" is not a list of objects. Mend the record')
    return tools


def _parsed(value: Any, what: str) -> Any:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        raise BadConversation(f"{what} is not valid JSON. Mend the record") from None
