"""How each kind of picture is normalised, and which changes leave its class alone."""

from dataclasses import dataclass, replace

from torch import Tensor

from nlcl_fast.ops import Jitter

PerChannel = float | tuple[float, ...]


@dataclass(frozen=True)
class Style:
    mean: PerChannel
    std: PerChannel
    jitter: Jitter
    statistics: tuple[PerChannel, PerChannel] | None = None
    """The data set's own mean and deviation, as the papers give them."""

    def normalised(self, mean: PerChannel, std: PerChannel) -> "Style":
        return replace(self, mean=mean, std=std)

    def mirroring(self, mirror: bool) -> "Style":
        return replace(self, jitter=replace(self.jitter, mirror=0.5 * mirror))

    @property
    def mirrors(self) -> bool:
        return self.jitter.mirror > 0

    @property
    def photographic(self) -> bool:
        return self.jitter.saturation > 0


PHOTOS = Style(
    mean=0.47,
    std=0.25,
    jitter=Jitter(
        mirror=0.5,
        scale=(0.76, 1.06),
        rotation=0.2,
        shift=1 / 8,
        brightness=0.3,
        contrast=0.4,
        saturation=0.4,
        grey=0.1,
    ),
)
DIGITS = Style(mean=0.0, std=1.0, jitter=Jitter(scale=(0.9, 1.1), rotation=0.2, shift=2 / 28))


def style_of(pictures: Tensor, unit_range: bool) -> Style:
    """Pictures in colour are taken for photos. Grey ones may be digits or letters, so they are never mirrored."""
    style = DIGITS if (pictures == pictures[:, :1]).all() else PHOTOS
    return style if unit_range else style.normalised(pictures.mean().item(), pictures.std(correction=0).item() or 1.0)
