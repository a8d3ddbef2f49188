"""What a run is asked to do."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, Field, ValidationError, model_validator

from nlcl_fast.data.noise import NOISE_KINDS
from nlcl_fast.data.protocol import STREAMS
from nlcl_fast.engine.runtime import Precision
from nlcl_fast.errors import InputError
from nlcl_fast.methods import find_method

MAX_MEMORY = 10_000_000
DEFAULT_TASKS = 5
DEMO = {"data": "digits", "noise": "sym:0.4", "split": "blurry:0.1"}
"""The run that is made when no data set is named."""
DEMO_MEMORY = 300
DEMO_SETTINGS = {"sift": {"batch": 8}, "ntd": {"batch": 8}, "nlocl": {"batch": 100}}
"""The usual batches would cut a stream this short into too few."""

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
    order: Literal["random", "published"] = "random"
    cut_by: Literal["given", "true"] = "given"
    task_lists: Path | None = None
    holdout: float | None = Field(None, gt=0, lt=1)

    method: str = "sift"
    settings: dict[str, Any] = Field(default_factory=dict)
    model: str | None = None
    memory: int | None = Field(None, gt=0, le=MAX_MEMORY)
    seed: int = Field(0, ge=0, lt=2**32)
    device: str = "auto"
    precision: Precision = "auto"

    @model_validator(mode="before")
    @classmethod
    def _fill_dependent_defaults(cls, values: dict[str, Any]) -> dict[str, Any]:
        method_name = values.get("method", "sift")
        memory = find_method(method_name).default_memory
        if "data" not in values:
            if "task_lists" in values:
                raise ValueError(
                    "name the data set that the lists refer to, as in: nlcl train cifar10 --task-lists ..."
                )
            values = DEMO | values | {"settings": DEMO_SETTINGS.get(method_name, {}) | values.get("settings", {})}
            memory = memory and DEMO_MEMORY
        elif stream := STREAMS.get(str(values["data"]).lower()):
            named = {"noise": stream.noise, "split": "disjoint", "order": "published", "model": stream.model}
            values, memory = named | values | {"data": stream.data}, memory and stream.memory
        cuts = values.get("split") and values.get("order") != "published"
        return (
            {"tasks": DEFAULT_TASKS if cuts else None}
            | values
            | {"memory": memory if values.get("memory") is None else values["memory"]}
        )

    @model_validator(mode="after")
    def _refuse_conflicts(self) -> Self:
        if self.task_lists and (self.noise or self.split or self.tasks or self.holdout):
            raise ValueError("task lists fix the stream, so --noise, --split, --tasks and --holdout do not apply")
        if self.order == "published" and (self.tasks or not self.split):
            raise ValueError("a published order fixes the tasks: give --split, and leave out --tasks")
        if self.cut_by == "true" and not (self.tasks or self.split):
            raise ValueError("--cut-by needs tasks to cut: add --split or --tasks")
        return self
