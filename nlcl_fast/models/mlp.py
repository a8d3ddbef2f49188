import math

from torch import nn


class MLP(nn.Sequential):
    """Two hidden layers of 512, as NLOCL uses for MNIST."""

    def __init__(self, shape: tuple[int, ...], classes: int) -> None:
        width = 512
        super().__init__(
            nn.Flatten(),
            nn.Linear(math.prod(shape), width),
            nn.ReLU(inplace=True),
            nn.Linear(width, width),
            nn.ReLU(inplace=True),
            nn.Linear(width, classes),
        )
