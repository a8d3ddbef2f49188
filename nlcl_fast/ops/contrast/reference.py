import torch
from torch import Tensor

from nlcl_fast.ops.tensors import PADDING, Reduction, reduce, unit


def contrast(
    anchors: Tensor,
    labels: Tensor | None,
    candidates: Tensor | None,
    keys: Tensor | None,
    temperature: float,
    reduction: Reduction,
) -> Tensor:
    """Without `candidates` this is `supcon_loss`; with `keys`, `queue_loss`; and otherwise `prototype_loss`."""
    anchors = unit(anchors)
    others = anchors if candidates is None else unit(candidates).to(anchors.dtype)
    with torch.autocast("cpu" if anchors.is_meta else anchors.device.type, enabled=False):
        scores = anchors @ others.T / temperature
    column = torch.arange(others.shape[0], device=anchors.device)
    valid = (others != 0).any(1).expand_as(scores)

    if keys is not None:
        keys = unit(keys)
        scores = torch.cat([(anchors * keys).sum(1, keepdim=True) / temperature, scores], 1)
        valid = torch.cat([(keys != 0).any(1, keepdim=True), valid], 1)
        positive = torch.arange(scores.shape[1], device=anchors.device) == 0
    elif labels is not None and candidates is not None:
        positive = labels[:, None] == column
    elif labels is not None:
        valid = (labels != PADDING) & (column[:, None] != column)
        positive = labels[:, None] == labels

    positive = positive & valid
    matches = positive.sum(1)
    # The lowest float rather than -inf, so that a row with no candidate has no NaN in its gradient.
    spread = scores.masked_fill(~valid, torch.finfo(scores.dtype).min).logsumexp(1)
    losses = torch.where(matches > 0, spread - (scores * positive).sum(1) / matches.clamp(min=1), 0)
    if labels is not None and candidates is not None:
        losses = torch.where((labels == PADDING) | (labels == labels.clamp(0, len(column) - 1)), losses, torch.nan)
    return reduce(losses, reduction, matches > 0)
