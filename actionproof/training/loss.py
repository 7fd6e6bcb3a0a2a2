"""The cross-entropy loss of a packed training example."""

import math
from typing import Any, NamedTuple

import torch
from peft.helpers import disable_input_dtype_casting

from actionproof.models.attention import PAD_MULTIPLE
from actionproof.training.packing import PackedExample, TargetToken

_PADDING_TARGET = TargetToken(logit_index=0, token=-100)  # `cross_entropy` ignores this token id
_MAX_CORRECT_TOKEN_LOSS = math.log(2)  # the loss at a probability of 0.5


class LossResult(NamedTuple):
    """The result of a forward pass over one example.

    Attributes:
        loss: The cross-entropy of a target call, summed over its tokens and averaged over the calls.
        accuracy: The fraction of target calls in which every token has a probability above 0.5.
    """

    loss: torch.Tensor
    accuracy: float


def compute_loss(model: Any, example: PackedExample) -> LossResult:
    """Run one forward pass.

    Args:
        model: A model from `load_base_model`, with or without an adapter.
        example: An example with at least one target call.

    Returns:
        The differentiable loss, and the accuracy.
    """
    device = model.device
    targets = [target for call in example.target_calls for target in call]
    padding = [_PADDING_TARGET] * (-len(targets) % (PAD_MULTIPLE // 2))
    logit_indices, labels = torch.tensor(targets + padding, device=device).T
    # The adapter's weights are stored in fp32 for the optimizer, but multiplied in the base model's precision.
    with (
        torch.autocast(device.type, model.dtype, enabled=model.dtype != torch.float32),
        disable_input_dtype_casting(model),
    ):
        logits = model(
            input_ids=torch.tensor([example.tokens], device=device),
            position_ids=torch.tensor([example.positions], device=device),
            attention_mask=example.attention_mask[None, None].to(device),
            logits_to_keep=logit_indices,
            use_cache=False,
        ).logits[0]
    token_losses = torch.nn.functional.cross_entropy(logits.float(), labels, reduction="none")[: len(targets)]
    call_lengths = [len(call) for call in example.target_calls]
    is_token_correct = token_losses < _MAX_CORRECT_TOKEN_LOSS
    correct_call_count = sum(bool(call_flags.all()) for call_flags in is_token_correct.split(call_lengths))
    call_count = len(call_lengths)
    return LossResult(loss=token_losses.sum() / call_count, accuracy=correct_call_count / call_count)
