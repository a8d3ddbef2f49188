"""A method's settings, and the one that shortens its schedule."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import BaseModel, Field

MAX_BATCH = 65_536


@dataclass(frozen=True)
class _Scaled:
    rounded: Callable[[float], int]


Batch = Annotated[int, Field(gt=0, le=MAX_BATCH)]
Length = Annotated[int, Field(ge=0), _Scaled(lambda length: max(round(length), 1))]
"""A number of epochs or steps that `scale` shortens."""
Restarts = Annotated[int, Field(ge=0), _Scaled(lambda length: 2 ** max(round(math.log2(length + 1)), 1) - 1)]
"""The same on `restart_schedule`, which must end with a whole period."""


class Settings(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    batch: Batch = 16
    """Arrivals that are learned together."""
    scale: float = Field(1.0, gt=0, le=1)

    def batch_after(self, offered: int) -> int:
        """The size of the next batch, which is at most `batch`."""
        return self.batch

    def scaled(self) -> Self:
        """As a method gets them."""
        lengths = {
            name: mark.rounded(self.scale * getattr(self, name))
            for name, field in type(self).model_fields.items()
            for mark in field.metadata
            if isinstance(mark, _Scaled) and self.scale < 1 and getattr(self, name)
        }
        return self.model_copy(update=lengths)
