"""Networks for feature vectors, and the scaling of their input."""

import math

import torch
from torch import Tensor, nn

_FARTHEST = 6
"""In deviations. One wild value, such as -9999 for "missing", would otherwise flatten all the others."""
_WIDEST_RANGE = 8
"""In deviations. A feature that is nearly always zero would otherwise be huge whenever it is not."""


def linear(shape: tuple[int, ...], classes: int) -> nn.Sequential:
    head = nn.Linear(math.prod(shape), classes)
    nn.init.zeros_(head.weight)
    return nn.Sequential(nn.Flatten(), head)


class Shallow(nn.Module):
    """A linear classifier that is solved for, corrected by a trained network with one hidden layer.

    The correction is scaled down as the features grow many. Those are an embedding, which a line separates, and there
    it would only follow the drift. `solved` is zero until a method fills it.
    """

    def __init__(self, shape: tuple[int, ...], classes: int) -> None:
        super().__init__()
        features, width = math.prod(shape), 128
        self.solved, self.sharpness = nn.Linear(features, classes).requires_grad_(False), nn.Parameter(torch.zeros(()))
        for parameter in self.solved.parameters():
            parameter.zero_()
        self.correction = nn.Sequential(nn.Linear(features, width), nn.ReLU(inplace=True), linear((width,), classes))
        self._correction_scale = min(1, 32 / features)

    def forward(self, inputs: Tensor) -> Tensor:
        inputs = inputs.flatten(1)
        # The factor lets one parameter keep up with the many of the correction.
        solved = self.solved(inputs) * (4 * self.sharpness).exp()
        return solved.add(self.correction(inputs), alpha=self._correction_scale)


class Standardiser(nn.Module):
    """Brings each feature to zero mean and unit deviation over all that has been observed, whatever its units."""

    count: Tensor
    mean: Tensor
    variance: Tensor
    lowest: Tensor
    highest: Tensor
    deviation: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))
        starts = {"mean": 0, "variance": 0, "lowest": math.inf, "highest": -math.inf, "deviation": 0}
        for name, start in starts.items():
            self.register_buffer(name, torch.full((features,), start, dtype=torch.float32))

    def tamed(self, vectors: Tensor, first: bool) -> Tensor:
        """With outliers pulled in, for statistics. The `first` batch has only its own quartiles to go by."""
        centre, deviation = self.mean, self.deviation
        if first:
            low, centre, high = vectors.sort(0).values[[len(vectors) // 4, len(vectors) // 2, ~(len(vectors) // 4)]]
            deviation = high - low
        reach = (_FARTHEST * deviation).where(deviation > 0, torch.inf)
        return vectors.clamp(centre - reach, centre + reach)

    def observe(self, vectors: Tensor) -> None:
        self.count += len(vectors)
        share, before = len(vectors) / self.count, vectors - self.mean
        self.mean += share * before.mean(0)
        self.variance.lerp_((before * (vectors - self.mean)).mean(0), share)
        torch.minimum(self.lowest, vectors.amin(0), out=self.lowest)
        torch.maximum(self.highest, vectors.amax(0), out=self.highest)
        spread = self.highest - self.lowest
        # Rounding can leave a constant feature a variance that is not quite zero.
        torch.maximum(self.variance.abs().sqrt() * (spread > 0), spread / _WIDEST_RANGE, out=self.deviation)

    @property
    def scale(self) -> Tensor:
        return self.deviation.reciprocal().nan_to_num(posinf=0)

    def forward(self, vectors: Tensor) -> Tensor:
        return ((vectors - self.mean) * self.scale).clamp(-_FARTHEST, _FARTHEST)
