"""Everything that a learner has to remember, as named tensors."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from nlcl_fast.errors import InputError


def live_tensors(name: str, holder: Any) -> dict[str, Tensor]:
    """The tensors of a module, an optimiser or anything with a `state_dict`. Writing to them changes it."""
    if isinstance(holder, Tensor):
        return {name: holder}
    if hasattr(holder, "state_dict"):
        holder = holder.state_dict()
    if not isinstance(holder, Mapping | list | tuple):
        return {}
    parts = holder.items() if isinstance(holder, Mapping) else enumerate(holder)
    return {key: tensor for part, value in parts for key, tensor in live_tensors(f"{name}.{part}", value).items()}


@torch.no_grad()
def copy_state(stored: Mapping[str, Tensor], live: Mapping[str, Tensor], *, widening: bool = False) -> None:
    """When `widening`, a live tensor may be larger. Its leading corner is filled, and the rest stays as it is."""
    for name, tensor in live.items():
        if name not in stored:
            raise InputError(f"the stored learner does not fit this model: it has no {name}")
        if not widening and stored[name].shape != tensor.shape:
            shapes = f"{list(stored[name].shape)}, not {list(tensor.shape)}"
            raise InputError(f"the stored learner does not fit this model: its {name} has shape {shapes}")
    for name, tensor in live.items():
        tensor[tuple(map(slice, stored[name].shape))].copy_(stored[name])
