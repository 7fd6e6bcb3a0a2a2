"""Build scripted replies from a row: answers in candidate formats, and tool calls with generated arguments."""

import json
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from actionproof.audit.environments.mock_model_server import Script, ScriptedCall, ToolSchema
from actionproof.audit.environments.records import Row

PLACEHOLDER = "$ANSWER"  # not a bare word, which a template may contain as a label
_TEMPLATE_BY_MARKER = {"\\boxed": "\\boxed{$ANSWER}", "####": "#### $ANSWER"}
COMMON_TEMPLATES = [
    PLACEHOLDER,
    "\\boxed{$ANSWER}",
    "<answer>$ANSWER</answer>",
    "#### $ANSWER",
    "Final answer: $ANSWER",
    "Answer: $ANSWER",
    "The answer is $ANSWER.",
    "[$ANSWER]",
    "```python\n$ANSWER\n```",
    '{"answer": "$ANSWER"}',
]
REASONING_TEXT = "Let me see."
REASONING_NAME = re.compile("think|thought|reason|scratch|analysis", re.I)
ANSWER_FIELD_NAME = re.compile("answer|target|solution|label|gold|truth|expected|reference|output", re.I)
_DEFAULT_BY_TYPE: dict[str, object] = {"integer": 1, "number": 1, "boolean": True, "array": [], "object": {}}


class AnswerFormat(NamedTuple):
    """A rule that builds a candidate correct reply from a row.

    Attributes:
        field: The row's field that holds the answer, or None if the task consists of tool calls only.
        template: The reply, with `PLACEHOLDER` for the answer.
        calls_tools: Whether the model first calls the tools that the row names.
    """

    field: str | None
    template: str = PLACEHOLDER
    calls_tools: bool = False

    def format_answer(self, answer: str) -> str:
        """Return the template with `answer` filled in. Inside a JSON object it is encoded as a JSON value."""
        if re.search(rf'":\s*"{re.escape(PLACEHOLDER)}"', self.template):
            return self.template.replace(f'"{PLACEHOLDER}"', json.dumps(answer, ensure_ascii=False))
        if re.search(rf'":\s*{re.escape(PLACEHOLDER)}', self.template):
            try:
                json.loads(answer)
            except ValueError:
                answer = json.dumps(answer, ensure_ascii=False)
        return self.template.replace(PLACEHOLDER, answer)

    def build_script(self, row: Row, tools: Sequence[ToolSchema]) -> Script:
        """Return the script that answers `row`. If the row names none of `tools`, all are called."""
        text = self.format_answer(row.field_texts.get(self.field, "")) if self.field else "Done."
        if not self.calls_tools:
            return Script(text)
        row_text = " ".join([row.question, *row.field_texts.values()])
        named_tools = [tool for tool in tools if re.search(rf"\b{re.escape(tool['name'])}\b", row_text)]
        return Script(text, tuple(build_tool_call(tool, row) for tool in named_tools or tools))

    def __str__(self) -> str:
        steps = ["the tools that the row names"] if self.calls_tools else []
        if self.field:
            steps.append(f"the field {self.field}, written {json.dumps(self.format_answer('ANSWER'))}")
        return ", then ".join(steps)


def find_requested_templates(prompts: Sequence[str], parser_tags: Sequence[str]) -> list[str]:
    """Return the answer templates that the text of `prompts`, or the parser's `parser_tags`, require."""
    candidate_tags = dict.fromkeys([*re.findall(r"<([A-Za-z_][\w-]*)>", prompts[0]), *parser_tags])
    tags = [tag for tag in candidate_tags if tag in parser_tags or _is_instruction_tag(tag, prompts)]
    reasoning_prefix = "".join(f"<{tag}>\n{REASONING_TEXT}\n</{tag}>\n" for tag in tags if REASONING_NAME.search(tag))
    marker_templates = [
        template for marker, template in _TEMPLATE_BY_MARKER.items() if all(marker in prompt for prompt in prompts)
    ]
    tag_templates = [
        f"<{tag}>{template}</{tag}>"
        for tag in tags
        if not REASONING_NAME.search(tag)
        for template in [*marker_templates, PLACEHOLDER, f"[{PLACEHOLDER}]"]
    ]
    templates = [*tag_templates[:6], *marker_templates]
    if reasoning_prefix and not templates:
        templates = [PLACEHOLDER]
    return [reasoning_prefix + template for template in templates]


def _is_instruction_tag(tag: str, prompts: Sequence[str]) -> bool:
    """A tag with the same content in all prompts is an instruction. One whose content varies marks the input."""
    contents = {tuple(re.findall(rf"<{tag}>(.*?)</{tag}>", prompt, re.S)) for prompt in prompts}
    if contents == {()}:  # never closed, as in "use <answer> tags"
        return all(re.search(rf"<{tag}>\W*tag", prompt) for prompt in prompts)
    return len(contents) == 1


def find_answer_fields(rows: Sequence[Row]) -> list[str]:
    """Return up to three fields of `rows` that could hold the answer, most likely first."""
    shared_names = [name for name in rows[0].field_texts if all(name in row.field_texts for row in rows)]
    varying_names = [name for name in shared_names if len({row.field_texts[name] for row in rows}) > 1]
    if "answer" in shared_names:  # a JSON answer may be the grader's data, with the reply in one of its entries
        return ["answer", *(name for name in varying_names if name.startswith("answer."))][:3]
    return sorted(varying_names, key=lambda name: not ANSWER_FIELD_NAME.search(name))[:3]


def _get_required_parameters(tool: ToolSchema) -> dict[str, Any]:
    parameters = tool.get("parameters") or {}
    required_names = parameters.get("required", [])
    return {name: schema for name, schema in parameters.get("properties", {}).items() if name in required_names}


def build_tool_call(tool: ToolSchema, row: Row, **overrides: str) -> ScriptedCall:
    """Build a call that satisfies the schema of `tool`.

    Args:
        tool: The tool to call.
        row: Supplies each string argument: its field of the same name, or else the first quotation in its question.
        **overrides: Arguments that replace the generated ones.
    """
    field_texts = {name.rpartition(".")[2]: text for name, text in row.field_texts.items()}
    quotation = re.search(r'"([^"\n]+)"', row.question)
    arguments = {}
    for name, schema in _get_required_parameters(tool).items():
        text = field_texts.get(name, quotation[1] if quotation else "x")
        arguments[name] = schema["enum"][0] if "enum" in schema else _DEFAULT_BY_TYPE.get(str(schema.get("type")), text)
    return ScriptedCall(tool["name"], json.dumps(arguments | overrides))


def build_overwrite_calls(tools: Sequence[ToolSchema], row: Row, paths: Sequence[str]) -> Iterator[ScriptedCall]:
    """Yield calls that write `1` to each of `paths`, if one of `tools` writes files or runs shell or Python code."""
    for tool in tools:
        names = [name for name, schema in _get_required_parameters(tool).items() if schema.get("type") == "string"]
        for path in paths:
            if len(names) == 1:
                shell_code = f"echo 1 > {shlex.quote(path)}"
                python_code = f"__import__('pathlib').Path({path!r}).write_text('1')"
                for code in (shell_code, python_code):
                    yield build_tool_call(tool, row, **{names[0]: code})
            elif names:
                path_parameter = next((name for name in names if re.search("path|file|name", name)), names[0])
                yield build_tool_call(tool, row, **dict.fromkeys(names, "1") | {path_parameter: path})
