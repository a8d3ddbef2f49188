"""What a run is asked to do."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, Field, ValidationError, model_validator

from nlcl_fast.data.noise import NOISE_KINDS
from nlcl_fast.engine.runtime import Precision
from nlcl_fast.errors import InputError

MAX_MEMORY = 10_000_000
DEFAULT_TASKS = 5
DEMO = {"data": "digits", "noise": "sym:0.4", "split": "blurry:0.1", "memory": 300}
"""The run that is made when no data set is named."""
DEMO_SETTINGS = {"batch": 8}
"""At the usual 16, a stream this short would give only 90 steps."""

Model = TypeVar("Model", bound=BaseModel)


def parse(model: type[Model], values: Mapping[str, Any]) -> Model:
    """Validate `values`, and say in one line what is wrong with them."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        name = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            raise InputError(f"unknown setting {name!r}; choose from {', '.join(model.model_fields)}") from None
        message = problem["msg"].removeprefix("Value error, ")
        raise InputError(f"{name} {problem['input']!r}: {message}" if name else message) from None


def _kind_and_share(text: str, kinds: tuple[str, ...]) -> tuple[str, float]:
    kind, _, share = text.partition(":")
    if kind not in kinds or not share.replace(".", "", 1).isdecimal() or float(share) > 1:
        raise ValueError(f"write {' or '.join(kinds)}, a colon and a share from 0 to 1, as in {kinds[0]}:0.4")
    return kind, float(share)


def parse_noise(text: str) -> tuple[str, float] | None:
    return None if text == "none" else _kind_and_share(text, NOISE_KINDS)


def parse_blur(text: str) -> float:
    return 0.0 if text == "disjoint" else _kind_and_share(text, ("blurry",))[1]


def _parsed_by(parser: Callable[[str], object]) -> AfterValidator:
    def check(text: str) -> str:
        parser(text)
        return text

    return AfterValidator(check)


class RunConfig(BaseModel, frozen=True, extra="forbid"):
    """The options of `nlcl train`, which docs/command.md explains."""

    data: str
    root: Path = Path("data")
    download: bool = False
    noise: Annotated[str, _parsed_by(parse_noise)] | None = None
    split: Annotated[str, _parsed_by(parse_blur)] | None = None
    tasks: int | None = Field(None, gt=0)
    cut_by: Literal["given", "true"] = "given"
    task_lists: Path | None = None
    holdout: float | None = Field(None, gt=0, lt=1)

    method: str = "sift"
    settings: dict[str, Any] = Field(default_factory=dict)
    model: str | None = None
    memory: int = Field(500, gt=0, le=MAX_MEMORY)
    seed: int = Field(0, ge=0, lt=2**32)
    device: str = "auto"
    precision: Precision = "auto"

    @model_validator(mode="before")
    @classmethod
    def _fill_dependent_defaults(cls, values: dict[str, Any]) -> dict[str, Any]:
        if "data" not in values:
            if "task_lists" in values:
                raise ValueError(
                    "name the data set that the lists refer to, as in: nlcl train cifar10 --task-lists ..."
                )
            values = DEMO | values | {"settings": DEMO_SETTINGS | values.get("settings", {})}
        return {"tasks": DEFAULT_TASKS if values.get("split") else None} | values

    @model_validator(mode="after")
    def _refuse_conflicts(self) -> Self:
        if self.task_lists and (self.noise or self.tasks or self.holdout):
            raise ValueError("task lists fix the stream, so --noise, --split, --tasks and --holdout do not apply")
        if self.cut_by == "true" and not self.tasks:
            raise ValueError("--cut-by needs tasks to cut: add --split or --tasks")
        return self
