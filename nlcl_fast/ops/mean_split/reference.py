import torch
from torch import Tensor
from torch.nn.functional import pad

from nlcl_fast.ops.tensors import widen


def mean_split(losses: Tensor, lowest: int, highest: int, threshold: float | None) -> tuple[Tensor, Tensor, Tensor]:
    if threshold is None:
        # In float64 the mean of equal losses is exactly that loss.
        wide = losses.double()
        clean = wide < torch.where(wide.isfinite(), wide, torch.nan).nanmean()
    else:
        clean = widen(losses) < threshold

    def pick(side: Tensor, count: int, descending: bool) -> Tensor:
        order = losses.argsort(descending=descending, stable=True)[:count]
        return pad(torch.where(side[order], order, -1), (0, count - order.shape[0]), value=-1)

    return clean, pick(clean, lowest, descending=False), pick(~clean, highest, descending=True)
