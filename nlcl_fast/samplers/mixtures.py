"""Mixtures of two components on a line, fitted by ten rounds of EM on the device."""

import torch
from torch import Tensor

_ROUNDS = 10
_VARIANCE_FLOOR = 5e-4


def _moments(values: Tensor, shares: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The mass, mean and variance of each component, from its `[2, ..., samples]` shares."""
    mass = shares.sum(-1, keepdim=True) + 1e-10
    mean = (shares * values).sum(-1, keepdim=True) / mass
    return mass, mean, (shares * (values - mean).square()).sum(-1, keepdim=True) / mass


def lower_gaussian(values: Tensor, members: Tensor) -> Tensor:
    """The posterior of the lower of two Gaussians, fitted to the min-max scaled values of the boolean `members`."""
    least, most = values.where(members, torch.inf).min(), values.where(members, -torch.inf).max()
    values = ((values - least) / (most - least)).nan_to_num(0).clamp(0, 1)
    low = values <= (values * members).sum() / members.sum()
    shares = torch.stack([low, ~low]).to(values.dtype)
    for _ in range(_ROUNDS):
        mass, mean, variance = _moments(values, shares * members)
        variance = variance + _VARIANCE_FLOOR
        shares = (mass.log() - (variance.log() + (values - mean).square() / variance) / 2).softmax(0)
    return shares[0].where((mean[0] <= mean[1]) | (mass[1] < 1e-6), shares[1])


def upper_beta(values: Tensor) -> Tensor:
    """The posterior of the upper of two Betas, fitted to each row between its 5th and 95th percentiles.

    It is held at its peak for higher values. Where the values are too few or too alike to fit, it is one.
    """
    low, high = values.quantile(values.new_tensor([0.05, 0.95]), -1, keepdim=True)
    scaled = ((values.double() - low) / (high - low)).nan_to_num(0)
    inside, scaled = (scaled > 0) & (scaled < 1), scaled.clamp(0.001, 0.999)

    shares = torch.stack([1 - scaled, scaled])  # Those of Beta(1, 2) and Beta(2, 1).
    for _ in range(_ROUNDS):
        mass, mean, variance = _moments(scaled, shares * inside)
        concentration = mean * (1 - mean) / variance - 1
        betas = torch.distributions.Beta(mean * concentration, (1 - mean) * concentration, validate_args=False)
        shares = (mass.log() + betas.log_prob(scaled)).softmax(0)
    upper = shares[0].where(mean[0] >= mean[1], shares[1])
    peak, at = upper.max(-1, keepdim=True)
    return upper.where(scaled < scaled.gather(-1, at), peak).nan_to_num(1).to(values.dtype)
