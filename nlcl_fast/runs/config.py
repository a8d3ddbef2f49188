"""What a run is asked to do."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from nlcl_fast.data.columns import Columns
from nlcl_fast.data.noise import NOISE_KINDS
from nlcl_fast.engine.runtime import Precision
from nlcl_fast.learner.options import LearnerOptions
from nlcl_fast.runs.presets import with_presets

DEFAULT_TASKS = 5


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


# Absolute, so that a run can be resumed from anywhere.
Place = Annotated[Path, AfterValidator(Path.absolute)]


class RunConfig(LearnerOptions, frozen=True, extra="forbid"):
    """The options of `nlcl train`, which docs/command.md explains."""

    data: str
    test: Place | None = None
    root: Place = Field(Path("data"), validate_default=True)
    download: bool = False
    label_column: str = "label"
    path_column: str | None = None
    ignore_column: tuple[str, ...] = ()
    skip_bad: bool = False

    noise: Annotated[str, _parsed_by(parse_noise)] | None = None
    split: Annotated[str, _parsed_by(parse_blur)] | None = None
    tasks: int | None = Field(None, gt=0)
    order: Literal["random", "published"] = "random"
    cut_by: Literal["given", "true"] = "given"
    task_lists: Place | None = None
    holdout: float | None = Field(None, gt=0, lt=1)
    shuffle: bool | None = None
    passes: int = Field(1, gt=0, le=1000)

    trusted: Place | None = None
    points: int = Field(5, ge=0, le=1000)
    tensorboard: bool = False
    start_from: Place | None = None
    weights: Place | None = None
    device: str = "auto"
    precision: Precision = "auto"
    save_every: float = Field(60, ge=0)

    @property
    def columns(self) -> Columns:
        return Columns(self.label_column, self.path_column, self.ignore_column, skip_bad=self.skip_bad)

    @property
    def learner_options(self) -> LearnerOptions:
        return LearnerOptions(**self.model_dump(include=set(LearnerOptions.model_fields)))

    @model_validator(mode="before")
    @classmethod
    def _fill_dependent_defaults(cls, values: dict[str, Any]) -> dict[str, Any]:
        if "data" not in values and values.keys() & {"task_lists", "start_from", "test"}:
            raise ValueError("name the data set or the path to learn from, as in: nlcl train cifar10 ...")
        values = with_presets(values)
        cuts = values.get("split") and values.get("order") != "published"
        return {"tasks": DEFAULT_TASKS if cuts else None} | values

    @model_validator(mode="after")
    def _refuse_conflicts(self) -> Self:
        cuts = self.split or self.tasks
        if self.task_lists and (cuts or self.noise or self.holdout or self.passes > 1):
            raise ValueError(
                "task lists fix the stream, so --noise, --split, --tasks, --holdout and --passes do not apply"
            )
        if self.shuffle is False and cuts:
            raise ValueError("each task is shuffled, so --no-shuffle does not apply")
        if self.holdout and self.test:
            raise ValueError("give either --test or --holdout")
        if self.order == "published" and (self.tasks or not self.split):
            raise ValueError("a published order fixes the tasks: give --split, and leave out --tasks")
        if self.cut_by == "true" and not cuts:
            raise ValueError("--cut-by needs tasks to cut: add --split or --tasks")
        return self
