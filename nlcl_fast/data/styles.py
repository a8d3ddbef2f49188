"""How each kind of picture is normalised, and which changes leave its class alone."""

from dataclasses import dataclass, replace

from nlcl_fast.ops import Jitter

PerChannel = float | tuple[float, ...]


@dataclass(frozen=True)
class Style:
    mean: PerChannel
    std: PerChannel
    jitter: Jitter
    statistics: tuple[PerChannel, PerChannel] | None = None
    """The data set's own mean and deviation, as the papers give them."""

    def standardised(self) -> "Style":
        return replace(self, mean=self.statistics[0], std=self.statistics[1]) if self.statistics else self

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
SILHOUETTES = replace(DIGITS, jitter=replace(DIGITS.jitter, mirror=0.5))
