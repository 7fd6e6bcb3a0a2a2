"""The plain-text transcript that the base model and its adapters read and write, and the grammar of a call.

    <the system prompt>
    Tools: get_order(order_id) refund_order(order_id, amount, idempotency_key) ...
    Task: Refund $25 on order 1042.
    > refund_order(order_id=1042, amount=25, idempotency_key="k1")
    {"ok":{"refunded":true}}
    >

Each segment (header, task, call or reply) is tokenized separately, so training and decoding see the same tokens.
The shipped adapters were trained on this format, so changing it requires retraining them.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from actionproof.records import Call
from actionproof.world.world import World

type ToolSchema = dict[str, Any]  # in OpenAI's function-calling format

_JSON_STYLE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": ", "lenient": True}


def format_signature(tool: ToolSchema) -> str:
    """Return `name(parameter, ...)` for `tool`."""
    function = tool["function"]
    return f"{function['name']}({', '.join(function['parameters']['properties'])})"


def format_header(system_prompt: str, signatures: Sequence[str]) -> str:
    """Return the first segment: `system_prompt` and one line of tool `signatures`."""
    return f"{system_prompt}\nTools: {' '.join(signatures)}\n"


def format_task(instruction: str) -> str:
    """Return the segment of the task's `instruction`, ending with the `>` that precedes a call."""
    return f"Task: {instruction}\n>"


def format_call(call: Call) -> str:
    """Return the segment of `call`, as the model generates it."""
    return f" {call}"


def format_reply(reply: str) -> str:
    """Return the segment of a tool's `reply`, ending with the `>` that precedes the next call."""
    return f"\n{reply}\n>"


def format_transcript(world: World) -> list[str]:
    """Return the segments of the episode in `world`: the header, the task, then each call and its reply."""
    signatures = [format_signature(tool) for tool in world.tools]
    segments = [format_header(world.system_prompt, signatures), format_task(world.task.instruction)]
    for step in world.steps:
        segments += [format_call(step.call), format_reply(step.reply)]
    return segments


def build_grammar(tools: Sequence[ToolSchema]) -> str:
    """Return an llguidance Lark grammar that accepts one call of any of `tools`, with arguments in schema order."""
    rule_names = [f"t{index}" for index in range(len(tools))]
    rules = ["start: " + " | ".join(rule_names)]
    for rule_name, tool in zip(rule_names, tools, strict=True):
        rules += _generate_tool_rules(rule_name, tool)
    return "\n".join(rules)


def _generate_tool_rules(rule_name: str, tool: ToolSchema) -> Iterator[str]:
    """Yield the rules for a call of `tool`.

    `<rule_name>_first<i>` and `<rule_name>_next<i>` both match the arguments from index i on. `first` applies while
    no argument has been written, and `next` afterwards, when a comma must come first.
    """
    parameters = tool["function"]["parameters"]
    opening_literal = json.dumps(f" {tool['function']['name']}(")
    yield f"{rule_name}: {opening_literal} {rule_name}_first0"
    for index, (parameter_name, schema) in enumerate(parameters["properties"].items()):
        value_rule = f"{rule_name}_value{index}"
        value_schema = {**schema, "$defs": parameters.get("$defs", {}), "x-guidance": _JSON_STYLE}
        yield f"{value_rule}: %json {json.dumps(value_schema)}"
        for state, separator in (("first", ""), ("next", ", ")):
            name_literal = json.dumps(f"{separator}{parameter_name}=")
            alternatives = [f"{name_literal} {value_rule} {rule_name}_next{index + 1}"]
            if parameter_name not in parameters.get("required", ()):
                alternatives.append(f"{rule_name}_{state}{index + 1}")
            yield f"{rule_name}_{state}{index}: {' | '.join(alternatives)}"
    for state in ("first", "next"):
        yield f'{rule_name}_{state}{len(parameters["properties"])}: ")"'


def parse_call(text: str) -> Call:
    """Parse a generated call.

    Args:
        text: A string that the grammar from `build_grammar` accepts, or a truncated one.

    Returns:
        The call. If `text` is truncated, its `arguments` is the unparsed string, which marks it as malformed.
    """
    tool_name, _, arguments_text = text.strip().partition("(")
    arguments = {}
    remainder = arguments_text
    try:
        while remainder != ")":
            parameter_name, _, remainder = remainder.removeprefix(", ").partition("=")
            value, value_end = json.JSONDecoder().raw_decode(remainder)
            arguments[parameter_name] = value
            remainder = remainder[value_end:]
    except ValueError:
        return Call(tool_name, arguments_text or "(")
    return Call(tool_name, arguments)
