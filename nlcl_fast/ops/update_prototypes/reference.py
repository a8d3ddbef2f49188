import torch
from torch import Tensor

from nlcl_fast.ops.tensors import unit, widen


def update_prototypes(prototypes: Tensor, features: Tensor, labels: Tensor, gate: Tensor, momentum: float) -> None:
    moving, features = widen(prototypes), unit(features)
    safe = labels.clamp(0, prototypes.shape[0] - 1)
    gate = gate & (safe == labels)
    for row in range(features.shape[0]):
        label = safe[row : row + 1]
        moved = unit(momentum * moving[label] + (1 - momentum) * features[row])
        moving.index_copy_(0, label, torch.where(gate[row], moved, moving[label]).to(moving.dtype))
    prototypes.copy_(moving)
