"""The classifier at the end of a network, the features that enter it, and the order of its outputs."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from nlcl_fast.data.vocabulary import Label
from nlcl_fast.errors import InputError
from nlcl_fast.models.seeding import seeded


def classifier(model: nn.Module) -> nn.Linear:
    """The model's last linear layer."""
    linears = [module for module in model.modules() if isinstance(module, nn.Linear)]
    if not linears:
        raise InputError("to be fine-tuned or to give features, a model must have a torch.nn.Linear as its classifier")
    return linears[-1]


def class_weights(model: nn.Module) -> Tensor:
    """The classifier's weights, in the order of the model's outputs."""
    weights, last = classifier(model).weight.detach(), [*model.modules()][-1]
    return weights[last.order] if isinstance(last, OutputOrder) else weights


class Embedded(nn.Module):
    """Returns a model's logits, and the features that its classifier saw, through linear layers of these `widths`."""

    def __init__(self, model: nn.Module, *widths: int, seed: int = 0) -> None:
        super().__init__()
        self.model, head = model, classifier(model)
        with seeded(seed):
            layers = [
                layer for sizes in pairwise([head.in_features, *widths]) for layer in (nn.Linear(*sizes), nn.ReLU())
            ]
        self.projection = nn.Sequential(*layers[:-1])
        self._classifier_name = next(name for name, module in model.named_modules() if module is head)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        features: list[Tensor] = []
        head = self.model.get_submodule(self._classifier_name)
        with head.register_forward_pre_hook(lambda _, args: features.append(args[0])):
            logits = self.model(inputs)
        return logits, self.projection(features[-1])


class BothWays(nn.Module):
    """The mean of a model's logits for each picture and for its mirror image."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model, self.training = model, model.training

    def forward(self, pictures: Tensor) -> Tensor:
        return self.model(torch.cat([pictures, pictures.flip(3)])).float().unflatten(0, (2, -1)).mean(0)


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
