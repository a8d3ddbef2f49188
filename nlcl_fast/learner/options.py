"""What a user chooses about a learner."""

from collections.abc import Mapping
from typing import Annotated, Any, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    PositiveFloat,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from nlcl_fast.errors import InputError
from nlcl_fast.methods import find_method
from nlcl_fast.methods.settings import Settings
from nlcl_fast.models import MODELS
from nlcl_fast.models.pretrained import PREFIX
from nlcl_fast.ops.checks import MAX_SIDE

MAX_MEMORY = 10_000_000
OWN_MODULE = "own module"
"""Stands for the model's name where the user gave a module."""

Model = TypeVar("Model", bound=BaseModel)
Side = Annotated[int, Field(gt=0, le=MAX_SIDE)]


def parse(model: type[Model], values: Mapping[str, Any]) -> Model:
    """Validate `values`, and say in one line what is wrong with them."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0]) if problem["loc"] else ""
        if problem["type"] == "extra_forbidden":
            raise InputError(f"unknown setting {name!r}; choose from {', '.join(model.model_fields)}") from None
        message = problem["msg"].removeprefix("Value error, ")
        raise InputError(f"{name} {problem['input']!r}: {message}" if name else message) from None


def _height_and_width(size: Any) -> Any:
    sides = size.lower().split("x") if isinstance(size, str) else [size] if isinstance(size, int) else size
    return sides * 2 if isinstance(sides, list) and len(sides) == 1 else sides


class LearnerOptions(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """The arguments of `Learner`, which explains them."""

    method: str = "sift"
    settings: dict[str, Any] = Field(default_factory=dict)
    model: str | None = None
    memory: int | None = Field(None, ge=0, le=MAX_MEMORY)
    seed: int = Field(0, ge=0, lt=2**32)
    frozen: bool = False
    pretrained: bool = False
    size: Annotated[tuple[Side, Side] | None, BeforeValidator(_height_and_width)] = None
    mirror: bool | None = None
    mean: float | tuple[float, ...] | None = None
    std: PositiveFloat | tuple[PositiveFloat, ...] | None = None

    @property
    def method_settings(self) -> Settings:
        return parse(find_method(self.method).settings_type, self.settings)

    @field_validator("memory")
    @classmethod
    def _check_memory(cls, memory: int | None, earlier: ValidationInfo) -> int | None:
        method = find_method(earlier.data.get("method", "sift"))
        if memory == 0 and not method.fixed_memory:
            raise ValueError("it must be at least 1; to learn without one, use the method finetune")
        return method.default_memory if method.fixed_memory else memory

    @model_validator(mode="after")
    def _check_settings(self) -> Self:
        """As typed values, so that two sets of options compare by meaning."""
        if self.model and self.model not in (*MODELS, OWN_MODULE) and not self.model.startswith(PREFIX):
            raise ValueError(f"unknown model {self.model!r}; choose from {', '.join(MODELS)}, or {PREFIX}NAME")
        self.settings.update(self.method_settings.model_dump(exclude_unset=True))
        return self
