"""How each vendor's messages read."""

import enum
from dataclasses import dataclass
from textwrap import dedent

import pytest

import lmstore
from tests.support.command import call_command


class Role(enum.Enum):
    USER = "user"


@dataclass
class Turn:
    role: Role
    content: str


WEATHER = """
    [1] assistant
        (thinking)
          Look it up.
        One moment.
        → weather
          city: Oslo
    [2] tool
        ← weather
          Rain
"""
ARGUMENTS = {"city": "Oslo"}
FUNCTION = {"name": "weather", "arguments": '{"city": "Oslo"}'}
BLOCKS = [
    {"type": "thinking", "thinking": "Look it up.", "signature": "c2ln"},
    {"type": "text", "text": "One moment."},
    {"type": "tool_use", "id": "1", "name": "weather", "input": ARGUMENTS},
]
RESULT_BLOCK = {"type": "tool_result", "tool_use_id": "1", "content": [{"text": "Rain"}]}
LANGCHAIN_CALL = {
    "type": "ai",
    "content": BLOCKS,
    "name": None,
    "tool_calls": [{"name": "weather", "args": ARGUMENTS, "id": "1", "type": "tool_call"}],
}
LANGCHAIN_RESULT = {"type": "tool", "content": "Rain", "tool_call_id": "1", "status": "success"}
PYDANTIC_CALL = {"tool_name": "weather", "tool_call_id": "1"}

SHAPES = {
    "ShareGPT": (
        [{"from": "human", "value": "Weather?"}, {"from": "gpt", "value": "Rain"}],
        """
        [1] user
            Weather?
        [2] assistant
            Rain
        """,
    ),
    "openai chat": (
        [
            {
                "role": "assistant",
                "reasoning_content": "Look it up.",
                "content": "One moment.",
                "tool_calls": [{"id": "1", "type": "function", "function": FUNCTION}],
            },
            {"role": "tool", "tool_call_id": "1", "content": "Rain\r\n"},
        ],
        WEATHER,
    ),
    "anthropic": (
        [{"role": "assistant", "content": BLOCKS}, {"role": "user", "content": [RESULT_BLOCK]}],
        WEATHER,
    ),
    "a coding agent's log": (
        [
            {"type": "assistant", "message": {"role": "assistant", "content": BLOCKS}},
            {"type": "user", "message": {"role": "user", "content": [RESULT_BLOCK]}},
        ],
        WEATHER,
    ),
    "langchain": ([LANGCHAIN_CALL, LANGCHAIN_RESULT], WEATHER),
    "langchain, serialized": (
        [
            {"lc": 1, "type": "constructor", "id": ["AIMessage"], "kwargs": LANGCHAIN_CALL},
            {"type": "tool", "data": LANGCHAIN_RESULT},
        ],
        WEATHER,
    ),
    "pydantic ai": (
        [
            {
                "kind": "response",
                "parts": [
                    {"part_kind": "thinking", "content": "Look it up.", "id": None},
                    {"part_kind": "text", "content": "One moment.", "id": None},
                    {"part_kind": "tool-call", **PYDANTIC_CALL, "args": ARGUMENTS, "id": "x"},
                ],
            },
            {
                "kind": "request",
                "parts": [{"part_kind": "tool-return", **PYDANTIC_CALL, "content": "Rain"}],
            },
        ],
        WEATHER,
    ),
    "pydantic ai's requests": (
        [
            {
                "kind": "request",
                "parts": [
                    {"part_kind": "system-prompt", "content": "Be brief."},
                    {
                        "part_kind": "user-prompt",
                        "content": ["Hi", {"kind": "binary", "data": "AA", "media_type": "a/b"}],
                    },
                ],
            },
            {
                "kind": "request",
                "parts": [{"part_kind": "retry-prompt", **PYDANTIC_CALL, "content": "No city"}],
            },
        ],
        """
        [1] user
            (system prompt)
              Be brief.
            Hi
            (binary, a/b)
        [2] tool
            ← weather (error)
              No city
        """,
    ),
    "strands": (
        [
            {
                "role": "assistant",
                "content": [
                    {"reasoningContent": {"reasoningText": {"text": "Look it up."}}},
                    {"text": "One moment."},
                    {"toolUse": {"toolUseId": "1", "name": "weather", "input": ARGUMENTS}},
                ],
            },
            {
                "role": "user",
                "content": [{"toolResult": {"toolUseId": "1", "content": [{"text": "Rain"}]}}],
            },
        ],
        WEATHER,
    ),
    "agent framework": (
        [
            {
                "type": "message",
                "role": "assistant",
                "contents": [
                    {"type": "text_reasoning", "text": "Look it up."},
                    {"type": "text", "text": "One moment."},
                    {"type": "function_call", "call_id": "1", **FUNCTION},
                ],
            },
            {
                "type": "message",
                "role": "tool",
                "contents": [{"type": "function_result", "call_id": "1", "result": "Rain"}],
            },
        ],
        WEATHER,
    ),
    "openai responses": (
        [
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Look it up."}]},
            {"type": "function_call", "call_id": "1", "id": "fc_9", **FUNCTION},
            {"type": "function_call_output", "call_id": "1", "output": "Rain"},
            {
                "type": "message",
                "role": "assistant",
                "content": [{"type": "refusal", "refusal": "No"}],
            },
        ],
        """
        [1] assistant
            (thinking)
              Look it up.
        [2] assistant
            → weather
              city: Oslo
        [3] tool
            ← weather
              Rain
        [4] assistant
            No
        """,
    ),
    "gemini": (
        [
            {"role": "model", "parts": [{"functionCall": {"name": "weather", "args": ARGUMENTS}}]},
            {
                "role": "user",
                "parts": [{"functionResponse": {"name": "weather", "response": {"mm": 4}}}],
            },
        ],
        """
        [1] assistant
            → weather
              city: Oslo
        [2] tool
            ← weather
              mm: 4
        """,
    ),
    "pictures and failures": (
        [
            {
                "role": "user",
                "name": "ada",
                "content": [
                    {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
                    {"type": "image", "source": {"media_type": "image/gif", "data": "AAAA"}},
                ],
            },
            {"role": "user", "content": [{**RESULT_BLOCK, "is_error": True}]},
        ],
        """
        [1] user (ada)
            (image_url, data:image/png;base64)
            (image, image/gif)
        [2] tool
            ← result (error)
              Rain
        """,
    ),
    "anything else": (
        [
            Turn(Role.USER, "Hi"),
            ("human", "Hi"),
            "Hi",
            {"speaker": 1},
            {"role": "user", "utterance": "Hi"},
            {"role": "user", "content": [{"type": "poll"}, 3], "tool_calls": 7},
            {"role": "tool", "content": [{"file": "a.py"}, {"text": "hit", "score": 1}]},
            {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": "{bad"}}]},
        ],
        """
        [1] user
            Hi
        [2] user
            Hi
        [3]
            Hi
        [4]
            {'speaker': 1}
        [5] user
            {'utterance': 'Hi'}
        [6] user
            {'type': 'poll'}
            3
            7
        [7] tool
            ← result
              [{'file': 'a.py'}, {'text': 'hit', 'score': 1}]
        [8] assistant
            → f
              {bad
        """,
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_messages_read_as_a_conversation(shape, directory):
    messages, expected = SHAPES[shape]
    with lmstore.open(directory, types=[Turn]) as store:
        store.checkpoints.put("s", messages)
    lines = call_command("show", directory, "s").lines[1:]
    assert list(filter(None, lines)) == dedent(expected).strip().splitlines()
