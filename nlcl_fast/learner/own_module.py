"""What a user's own classifier must be, and which of its outputs stands for which class."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from nlcl_fast.data.vocabulary import Label
from nlcl_fast.errors import InputError


def check_trainable(module: nn.Module) -> None:
    trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
    if not trained:
        raise InputError("the model has no parameter to train; to classify its outputs, give frozen=True")
    if isinstance(module, torch.jit.ScriptModule) or any(map(nn.parameter.is_lazy, trained)):
        raise InputError("the model must be a plain torch.nn.Module: not scripted, and if it is lazy, already run once")
    if other := next((parameter.dtype for parameter in trained if parameter.dtype is not torch.float32), None):
        raise InputError(f"the model's parameters must be float32, not {other}; `precision` chooses the arithmetic")


class OutputOrder(nn.Module):
    """Puts a module's outputs in the order in which their classes came.

    The label k gets output k if that is free, so that the module means the same with or without the learner. Any other
    label gets the last free output.
    """

    order: Tensor

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.register_buffer("order", torch.arange(outputs), persistent=False)

    def assign(self, classes: Sequence[Label]) -> None:
        free, taken = dict.fromkeys(range(len(self.order))), []
        for label in classes:
            taken.append(int(label) if label in free else next(reversed(free)))
            del free[taken[-1]]
        self.order.copy_(torch.tensor([*taken, *free]))

    def forward(self, logits: Tensor) -> Tensor:
        # A module that ends in squeeze() drops the batch when that is one sample.
        return logits.reshape(-1, self.order.shape[0]).index_select(1, self.order)
