"""Apply several LoRA adapters in one batch, each to its own rows.

peft's `adapter_names` argument does the same, but gathers the rows again in every layer of every forward pass.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from peft.tuners import lora

NO_ADAPTER = "__base__"  # the adapter name that selects the base model

# For each adapter name, a column that is 1 in the adapter's rows and 0 elsewhere. None outside `route_rows`.
_row_masks: ContextVar[dict[str, torch.Tensor] | None] = ContextVar("row_masks", default=None)


class _RoutedLinear(lora.Linear):
    def forward(self, x: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        row_masks = _row_masks.get()
        if row_masks is None:
            return super().forward(x, *args, **kwargs)
        output: torch.Tensor = self.base_layer(x)
        for adapter, row_mask in row_masks.items():
            if adapter in self.lora_A:
                down_projection: Any = self.lora_A[adapter]
                up_projection: Any = self.lora_B[adapter]
                low_rank = (x[:, 0] @ down_projection.weight.to(x.dtype).T).mul_(row_mask)
                output[:, 0].addmm_(low_rank, up_projection.weight.to(x.dtype).T, alpha=self.scaling[adapter])
        return output


def enable_routing(model: torch.nn.Module) -> None:
    """Make the LoRA layers of `model` follow `route_rows`. Call it again after loading an adapter."""
    for module in model.modules():
        if type(module) is lora.Linear:
            module.__class__ = _RoutedLinear


@contextmanager
def route_rows(row_adapters: Sequence[str], model: Any) -> Iterator[None]:
    """Select an adapter for each row of a flat batch, for the duration of the context.

    Args:
        row_adapters: One adapter name per row. A name that is not loaded selects the base model.
        model: A model that has been passed to `enable_routing`.
    """
    row_masks = {}
    for adapter in dict.fromkeys(row_adapters):
        column = [[row_adapter == adapter] for row_adapter in row_adapters]
        row_masks[adapter] = torch.tensor(column, dtype=model.dtype, device=model.device)
    reset_token = _row_masks.set(row_masks)
    try:
        yield
    finally:
        _row_masks.reset(reset_token)
