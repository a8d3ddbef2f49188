"""The classifier at the end of a network, and the features that enter it."""

from torch import Tensor, nn

from nlcl_fast.errors import InputError
from nlcl_fast.models.seeding import seeded


def classifier(model: nn.Module) -> nn.Linear:
    """The model's last linear layer."""
    linears = [module for module in model.modules() if isinstance(module, nn.Linear)]
    if not linears:
        raise InputError("to be fine-tuned or used by nlocl, a model must have a torch.nn.Linear as its classifier")
    return linears[-1]


class Embedded(nn.Module):
    """Returns a model's logits, and a linear projection of the features that its classifier saw."""

    def __init__(self, model: nn.Module, width: int, seed: int) -> None:
        super().__init__()
        self.model, head = model, classifier(model)
        with seeded(seed):
            self.projection = nn.Linear(head.in_features, width)
        self._classifier_name = next(name for name, module in model.named_modules() if module is head)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        features: list[Tensor] = []
        head = self.model.get_submodule(self._classifier_name)
        with head.register_forward_pre_hook(lambda _, args: features.append(args[0])):
            logits = self.model(inputs)
        return logits, self.projection(features[-1])
