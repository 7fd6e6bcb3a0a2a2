"""Separate a model's final answer from the reasoning blocks that it emits inline."""

import re

_NAME = (
    r"(?:\w{1,12}:)?"  # a namespace, as in <seed:think>
    r"(?:think(?:ing)?|thoughts?|reasoning|reflection|scratch_?pad|analysis|(?:inner_|internal_)?monologue)"
)
_OPENING_TAGS = (
    rf"<{_NAME}(?:\s[^<>]{{0,200}})?(?<!/)>",
    r"\[think\]|◁think▷|<\|(?:begin_of_thought|start_thinking)\|>",
    r"<\|channel\|?>(?:analysis|thought)",
)
_CLOSING_TAGS = (
    rf"</{_NAME}\s{{0,8}}>",
    r"\[/think\]|◁/think▷|<\|(?:end_of_thought|end_thinking)\|>",
    r"<channel\|>|<\|channel\|>final<\|message\|>",
)
_TAG = re.compile(rf"(?P<opening>{'|'.join(_OPENING_TAGS)})|{'|'.join(_CLOSING_TAGS)}", re.IGNORECASE)


def strip_reasoning(text: str) -> str:
    """Remove reasoning blocks such as `<think>...</think>` from a message.

    An unclosed opening tag (truncated output) removes the text after it. A closing tag without an opening tag (the chat
    template supplied it) removes the text before it. A tag between backticks is ordinary text.

    Args:
        text: The message.

    Returns:
        The text outside reasoning blocks, without leading or trailing whitespace.
    """
    answer_parts: list[str] = []
    answer_start = depth = 0
    for tag in _TAG.finditer(text):
        if text[tag.start() - 1 : tag.start()] == text[tag.end() : tag.end() + 1] == "`":
            continue
        if tag["opening"]:
            if depth == 0:
                answer_parts.append(text[answer_start : tag.start()])
            depth += 1
        elif depth == 0:
            answer_parts.clear()
        else:
            depth -= 1
        answer_start = tag.end()
    if depth == 0:
        answer_parts.append(text[answer_start:])
    return "".join(answer_parts).strip()
