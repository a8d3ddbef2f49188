"""A second task that needs no labels: telling which way up a picture is (Gidaris et al., 2018)."""

import torch
from torch import Tensor, nn

from nlcl_fast.engine import Engine
from nlcl_fast.models.heads import Embedded
from nlcl_fast.ops.tensors import channels_last, channels_second, pick

WEIGHT = 0.5
_WAYS = 4


class Turns:
    """Trains the model's features on turned copies of a batch's first `copies` pictures, and on those upright.

    Wrong labels cannot mislead this task and drift cannot end it, so it keeps features that absent classes need.
    """

    def __init__(self, model: nn.Module, copies: int, engine: Engine) -> None:
        self._copies, self._engine = copies, engine
        self._network = Embedded(model, _WAYS, seed=engine.seed)
        self.head = engine.place(self._network.projection)

    def forward(self, pictures: Tensor, step: Tensor) -> tuple[Tensor, Tensor]:
        """The model's logits for the pictures, and the loss of this task."""
        upright = pictures[: self._copies]
        quarters = (1, 2, 3) if pictures.shape[2] == pictures.shape[3] else (2,)
        rows = torch.arange(len(upright), device=pictures.device)
        ways = (rows + step) % len(quarters)
        turned = torch.stack([channels_last(upright.rot90(turn, (2, 3))) for turn in quarters])[ways, rows]
        logits, guesses = self._engine.forward(self._network, torch.cat([pictures, channels_second(turned)]))
        surprises = -guesses.log_softmax(1, torch.float32)
        # Each way up counts alike.
        loss = pick(surprises[len(pictures) :], ways + 1).mean()
        loss = loss.lerp(surprises[: len(upright), 0].mean(), 1 / (1 + len(quarters)))
        return logits[: len(pictures)], WEIGHT * loss

    def state_dict(self) -> dict[str, Tensor]:
        return self.head.state_dict()
