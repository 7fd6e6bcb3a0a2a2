"""Pack a training example into one sequence. A tree attention mask lets its episodes share their common prefixes."""

from typing import Any, NamedTuple

import torch

from actionproof.models.attention import PAD_MULTIPLE
from actionproof.models.engine import encode_text
from actionproof.training.dataset import SegmentNode

MAX_EXAMPLE_TOKENS = 8192  # memory use is quadratic in the sequence length


class TargetToken(NamedTuple):
    """A token that contributes to the loss, and the sequence index whose logits predict it."""

    logit_index: int
    token: int


class PackedExample(NamedTuple):
    """A prefix tree in depth-first order, padded to a multiple of `PAD_MULTIPLE`.

    Attributes:
        tokens: The token ids.
        positions: Each token's position within its own episodes.
        attention_mask: True at [i, j] if token j is token i or precedes it in an episode.
        target_calls: The tokens of each target call.
    """

    tokens: list[int]
    positions: list[int]
    attention_mask: torch.Tensor
    target_calls: list[list[TargetToken]]


class _NodeRange(NamedTuple):
    start: int
    end: int
    subtree_end: int  # the node's descendants occupy the indices from `end` to here


def pack_example(root: SegmentNode, tokenizer: Any) -> PackedExample:
    """Tokenize and pack a prefix tree.

    Args:
        root: The root of the tree.
        tokenizer: The base model's tokenizer.

    Returns:
        The packed tree. A segment that would exceed `MAX_EXAMPLE_TOKENS` is omitted, with its descendants.
    """
    tokens: list[int] = []
    positions: list[int] = []
    target_calls: list[list[TargetToken]] = []
    node_ranges: list[_NodeRange] = []

    def append_subtree(node: SegmentNode, parent_last_index: int) -> None:
        node_tokens = encode_text(tokenizer, node.text)
        start = len(tokens)
        end = start + len(node_tokens)
        if end > MAX_EXAMPLE_TOKENS:
            return
        first_position = positions[parent_last_index] + 1 if start else 0
        tokens.extend(node_tokens)
        positions.extend(range(first_position, first_position + len(node_tokens)))
        if node.is_target:
            logit_indices = [parent_last_index, *range(start, end - 1)]
            target_calls.append([TargetToken(*pair) for pair in zip(logit_indices, node_tokens, strict=True)])
        for child in node.children.values():
            append_subtree(child, parent_last_index=end - 1)
        node_ranges.append(_NodeRange(start, end, subtree_end=len(tokens)))

    append_subtree(root, parent_last_index=-1)
    padding = [0] * (-len(tokens) % PAD_MULTIPLE)
    attention_mask = torch.eye(len(tokens) + len(padding), dtype=torch.bool)
    for node_range in node_ranges:
        attention_mask[node_range.start : node_range.subtree_end, node_range.start : node_range.end] = True
    return PackedExample(tokens + padding, positions + padding, attention_mask.tril(), target_calls)
