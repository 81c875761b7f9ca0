"""A scripted model for the Agents SDK, whose older releases have no `agents.testing`."""

import copy
import json

from agents import Model, ModelResponse, Usage
from openai.types.responses import (
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseOutputText,
)


def assistant_message(text, item_id):
    content = [ResponseOutputText(type="output_text", text=text, annotations=[])]
    return ResponseOutputMessage(
        type="message", id=item_id, role="assistant", status="completed", content=content
    )


def function_call(name, arguments, call_id):
    return ResponseFunctionToolCall(
        type="function_call",
        id=call_id,
        call_id=call_id,
        name=name,
        arguments=json.dumps(arguments),
    )


class ScriptedModel(Model):
    def __init__(self, outputs):
        self._outputs = iter(outputs)
        self.inputs = []

    async def get_response(self, system_instructions, input, *args, **kwargs):
        self.inputs.append(copy.deepcopy(input))
        return ModelResponse(output=next(self._outputs), usage=Usage(), response_id="response")

    def stream_response(self, *args, **kwargs):
        raise NotImplementedError
