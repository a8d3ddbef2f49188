"""The noise matrix B, whose entry [g, k] is the chance that a sample labelled g is truly of class k.

It is never built. Four vectors stand for it: `B[g, k] = diagonal[g] * (g == k) + left[g] * right[k] + base[g]`.
"""

import torch
from torch import Tensor


def noise_matrix(trust: Tensor | float, presence: Tensor, blend: Tensor | float = 0.0) -> Tensor:
    """The `[4, classes]` form of a matrix with `trust` on its diagonal and the rest of each row spread evenly.

    Args:
        trust: The assumed chance that a label is right.
        presence: `[classes]`: how common each true class is now. Zero marks a spare output, which is no class.
        blend: How far to move, from 0 to 1, toward the same matrix with its columns weighted by `presence` and its
            rows normalised again.
    """
    off_diagonal = (1 - trust) / (presence.count_nonzero() - 1).clamp(min=1).to(presence.dtype)
    excess = trust - off_diagonal
    weighted = blend / (off_diagonal * presence.sum() + excess * presence)
    plain = (1 - blend) * torch.ones_like(presence)
    return torch.stack(
        [excess * (plain + weighted * presence), off_diagonal * weighted, presence, off_diagonal * plain]
    )


def noise_rows(noise: Tensor, labels: Tensor) -> Tensor:
    """`B[labels]`, as `[samples, classes]`."""
    diagonal, left, _, base = noise[:, labels, None]
    return torch.addcmul(base, left, noise[2]).scatter_add(1, labels[:, None], diagonal)


def true_shares(noise: Tensor, given: Tensor) -> Tensor:
    """`given @ B`: from the share of each label to that of each true class."""
    diagonal, left, _, base = noise * given
    return torch.addcmul(diagonal + base.sum(), left.sum(), noise[2])
