"""Turns a configuration into a stream and a learner, and runs one on the other."""

from nlcl_fast.data.datasets import Dataset, load_dataset
from nlcl_fast.data.protocol import published_order
from nlcl_fast.data.stream import Stream, Truth, generate_stream
from nlcl_fast.data.task_lists import read_task_lists
from nlcl_fast.engine import Engine
from nlcl_fast.errors import InputError
from nlcl_fast.methods import Setup, find_method
from nlcl_fast.models import build_model
from nlcl_fast.ops.backends import resolve
from nlcl_fast.runs import metrics
from nlcl_fast.runs.config import RunConfig, parse, parse_blur, parse_noise
from nlcl_fast.runs.loop import Progress, learn
from nlcl_fast.runs.meter import Meter
from nlcl_fast.runs.results import Result, versions


def make_stream(dataset: Dataset, config: RunConfig) -> tuple[Stream, Truth]:
    if config.task_lists:
        return read_task_lists(dataset, config.task_lists, config.seed)
    noise = parse_noise(config.noise or "none")
    published = config.order == "published"
    return generate_stream(
        dataset.holding_out(config.holdout) if config.holdout else dataset,
        config.seed,
        noise=noise,
        tasks=published_order(dataset.name, noise[0] if noise else "sym") if published else config.tasks,
        blur=parse_blur(config.split or "disjoint"),
        cut_by_truth=config.cut_by == "true",
    )


class Experiment:
    """Making one checks the configuration and loads the data. `config` then has every default filled in."""

    def __init__(self, config: RunConfig) -> None:
        method_type = find_method(config.method)
        settings = parse(method_type.settings_type, config.settings)
        engine = Engine(config.device, config.precision, config.seed)
        model_name = config.model or (method_type.gpu_model if engine.device.type == "cuda" else "compact")

        dataset = load_dataset(config.data, config.root, config.download)
        self.stream, self._truth = make_stream(dataset, config)
        classes = len(self.stream.classes)
        if classes < 2:
            raise InputError(f"a stream needs at least two classes, but this one has {classes}")

        _, channels, height, width = self.stream.pictures.shape
        shape = channels, height, width
        model = build_model(model_name, shape, classes, config.seed)
        capacity = config.memory and min(config.memory, len(self.stream.rows))
        self.method = method_type(Setup(engine, model, shape, classes, capacity, dataset.traits.style), settings)
        self.config = config.model_copy(
            update={
                "data": dataset.name,
                "model": model_name,
                "settings": self.method.settings.model_dump(),
                "device": str(engine.device),
                "precision": engine.precision,
            }
        )

    def run(self, progress: Progress = lambda _done, _total: None) -> Result:
        method, truth, meter = self.method, self._truth, Meter(self.method.engine)
        learn(method, self.stream, meter, progress)
        return Result(
            accuracy=metrics.accuracy(method, truth),
            memory_purity=metrics.memory_purity(method, truth),
            label_noise=None if truth.labels is None else 100 * (truth.labels != self.stream.labels).mean(),
            classes=list(self.stream.classes),
            samples_seen=method.offered,
            samples_stored=method.stored,
            train_seconds=sum(meter.seconds.values()),
            train_seconds_by_stage=meter.seconds,
            peak_memory_mib=max(meter.peak_mib.values()),
            peak_memory_mib_by_stage=meter.peak_mib,
            privileges=["task boundaries"] if method.knows_task_boundaries else [],
            backend=resolve("auto", method.device.type),
            config=self.config,
            versions=versions(),
        )
