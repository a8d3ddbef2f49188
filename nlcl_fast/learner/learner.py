"""The public face of a learner."""

import os
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from nlcl_fast.data.columns import Columns, column_key
from nlcl_fast.data.form import Batch, Form, as_batch
from nlcl_fast.data.sources import open_dataset
from nlcl_fast.data.vocabulary import Label, as_labels
from nlcl_fast.engine.runtime import Precision
from nlcl_fast.errors import InputError
from nlcl_fast.learner import storage
from nlcl_fast.learner.audit import ON_ARRIVAL, Audit, judged
from nlcl_fast.learner.core import EXAMPLES, Core
from nlcl_fast.learner.feeding import batches_of, reading_order
from nlcl_fast.learner.options import OWN_MODULE, LearnerOptions, parse
from nlcl_fast.learner.scores import ScoreLog, read_scores
from nlcl_fast.learner.snapshot import restore, snapshot
from nlcl_fast.methods import find_method
from nlcl_fast.ops.checks import check_count

PathLike = str | os.PathLike[str]


class Learner:
    """Learns pictures or feature vectors in one pass, from labels of which many may be wrong.

    Args:
        memory: The most samples to keep for replay. By default 500, and no limit for "nlocl" and "cnll".
        seed: Fixes the weights and every random draw.
        method: "sift", "ntd", "nlocl", or any other that `nlcl info` lists.
        model: One of our networks by name, "timm/NAME" for a pretrained backbone, or your own module, which returns
            logits and is trained in place. By default, one that suits the samples and the device.
        classes: Classes that are known to come. Others still may.
        scores: A new file in which to record each label's score as it arrives, for `audit`.
        trusted: `(x, y)`: a few samples whose labels are right. Only the "+l2r" methods take them.
        frozen: Leave the backbone or your module as it is, and learn a classifier of its outputs. The memory then holds
            those, rather than pictures.
        pretrained: Your module is pretrained, so take small steps.
        weights: A safetensors file with the backbone's weights, in place of a download.
        size: The side, or the height and width, that pictures are resized to.
        mirror: Whether a mirrored picture is of the same class. By default true for colour, and false for grey.
        mean: With `std`, normalises pictures, on a scale of 0 to 1. For your own module the defaults are 0 and 1.
        std: One number, or one for each channel.
        device: "auto", "cpu", "cuda" or "cuda:N".
        precision: "auto", "bfloat16" or "float32".
        settings: The method's own, such as `batch` and `lr`.
    """

    def __init__(
        self,
        memory: int | None = None,
        seed: int = 0,
        *,
        method: str = "sift",
        model: str | nn.Module | None = None,
        classes: Iterable[Label] | None = None,
        scores: PathLike | None = None,
        trusted: tuple[Any, Any] | None = None,
        frozen: bool = False,
        pretrained: bool = False,
        weights: PathLike | None = None,
        size: int | tuple[int, int] | None = None,
        mirror: bool | None = None,
        mean: float | Sequence[float] | None = None,
        std: float | Sequence[float] | None = None,
        device: str = "auto",
        precision: Precision = "auto",
        **settings: Any,
    ) -> None:
        module = model if isinstance(model, nn.Module) else None
        options = {
            "memory": find_method(method).default_memory if memory is None else memory,
            "model": model if module is None else OWN_MODULE,
            "seed": seed,
            "method": method,
            "settings": settings,
            "frozen": frozen,
            "pretrained": pretrained,
            "size": size,
            "mirror": mirror,
            "mean": mean,
            "std": std,
        }
        self._core = Core(
            parse(LearnerOptions, options), str(device), precision, module, Path(weights) if weights else True
        )
        self._core.expect(as_labels(() if classes is None else classes))
        self._grant(trusted)
        self._record_in(scores)

    def _grant(self, trusted: tuple[Any, Any] | None) -> None:
        core, privileges = self._core, self._core.method_type.privileges
        if "noise rate" in privileges and "noise_rate" not in core.options.settings:
            raise InputError(f"{core.options.method} must be told the share of wrong labels, as in noise_rate=0.2")
        if ("trusted labels" in privileges) != (trusted is not None):
            raise InputError(f"{core.options.method} {'takes no' if trusted else 'needs'} trusted=(x, y)")
        if trusted:
            samples, labels = self._accepted(*trusted)
            if samples is None:
                raise InputError("trusted has no samples")
            core.trust(samples, labels)

    def _record_in(self, scores: PathLike | None) -> None:
        if scores is not None:
            path, mark = Path(scores).absolute(), self._core.score_mark
            if not mark.length and path.exists() and path.stat().st_size:
                raise InputError(f"{path} exists; remove it, or record the scores in another file")
            self._core.score_log = ScoreLog(path, mark)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()

    @property
    def classes(self) -> list[Label]:
        """The labels so far, as they were given, in the order of `predict_proba`'s columns."""
        return list(self._core.vocabulary.classes)

    @property
    def samples_seen(self) -> int:
        return self._core.arrived

    def observe(self, x: Any, y: Any, items: Sequence[str] | None = None) -> None:
        """Learn from a batch of any size. One that is refused changes nothing.

        The method has its own batch size, and a remainder waits for the next call. So the result is the same however
        the stream is cut.

        Args:
            x: Vectors `[samples, features]` or pictures, as a tensor or an array; or a list of PIL pictures.
            y: One integer or string for each sample. Any may be a new class.
            items: A name for each sample, for `remembered` and `relabel`.
        """
        samples, labels = self._accepted(x, y, items)
        if samples is not None:
            self._core.add(samples, labels, None if items is None else list(map(str, items)))

    def _accepted(self, x: Any, y: Any, items: Sequence[str] | None = None) -> tuple[Tensor | None, list[Label]]:
        """A batch in the learner's form, which the first one fixes. An empty one gives None."""
        batch, labels = as_batch(x), as_labels(y)
        for name, values in ("labels", labels), ("items", items):
            if values is not None and len(values) != len(batch):
                raise InputError(f"there are {len(batch):,} samples, but {len(values):,} {name}")
        if not labels:
            return None, labels
        form = self._core.form_for(batch if isinstance(batch, Tensor) else batch[:EXAMPLES], _column_names(x))
        samples = _conformed(x, batch, form)
        self._core.unknown(labels)
        self._core.settle(form)
        return samples, labels

    def learn_from(self, source: Any, *, shuffle: bool | None = None, passes: int = 1) -> None:
        """`observe` all of a source, and then `end_task`.

        Args:
            source: A path that `nlcl train` takes; or a torch Dataset or any iterable, of `(x, y)` pairs that are
                single samples or batches.
            shuffle: By default, only folders are shuffled.
            passes: How many times to read it.
        """
        check_count("passes", passes, 1)
        if passes > 1 and isinstance(source, Iterable) and iter(source) is source:
            raise InputError("an iterator can be read only once; give a Dataset or a list for several passes")
        rng = np.random.default_rng([self._core.options.seed, self.samples_seen])
        if isinstance(source, str | os.PathLike):
            self._learn_from_path(Path(source), shuffle, passes, rng)
        else:
            for _ in range(passes):
                for x, y in batches_of(source, shuffle, rng):
                    self.observe(x, y)
        self.end_task()

    def _learn_from_path(self, path: Path, shuffle: bool | None, passes: int, rng: np.random.Generator) -> None:
        core = self._core
        dataset = open_dataset(path, Columns(features=core.form.columns if core.form else None))
        part, shuffle = dataset.train, not dataset.traits.ordered if shuffle is None else shuffle
        classes, form = core.prepare(part)
        core.names.sources.append(core.arrived)
        for _ in range(passes):
            order = np.fromiter(reading_order(part.labels, len(part.rows), shuffle, rng), np.int64)
            for rows, samples, faults in part.samples.read_ahead(order, form):
                if faults:
                    raise InputError(next(iter(faults.values())))
                core.add(samples, [classes[label] for label in part.labels[rows]], part.samples.items(rows))

    def flush(self) -> None:
        """Learn the samples that are waiting for a full batch."""
        self._core.flush()

    def end_task(self) -> None:
        """`flush`, and then do what the method does between tasks. There, "ntd" trains on its memory."""
        for _ in self._core.end_task():
            pass

    def predict_proba(self, x: Any) -> NDArray[np.float32]:
        """`[samples, classes]`: the probability of each of `classes`."""
        core, batch = self._flushed_once(), as_batch(x)
        return core.probabilities(_conformed(x, batch, core.form_for(batch))).numpy()

    def predict(self, x: Any) -> NDArray[Any]:
        """The likeliest class of each sample, as its label was given."""
        core, batch = self._flushed_once(), as_batch(x)
        indices = core.best(_conformed(x, batch, core.form_for(batch)))[1].numpy()
        whole = all(type(label) is int and abs(label) < 2**63 for label in core.vocabulary.classes)
        return np.array(core.vocabulary.classes, np.int64 if whole else object)[indices]

    def audit(self, x: Any = None, y: Any = None, items: Sequence[str] | None = None) -> Audit:
        """Which labels are likely to be wrong.

        With `x` and `y`, those are scored by the model as it is now. Without, it is every sample that has been learned,
        by the score that was recorded in `scores` as it arrived.
        """
        core = self._flushed_once()
        if x is None:
            if (log := self._core.score_log) is None:
                raise InputError("no scores are being recorded; give x and y, or make the learner with scores=PATH")
            return Audit.of(*read_scores(log.path, log.sync()), core.vocabulary.classes, ON_ARRIVAL)
        samples, labels = self._accepted(x, y, items)
        if samples is None or core.unknown(labels):
            cause = f"the learner has never seen the label {core.unknown(labels)[0]!r}" if labels else "x is empty"
            raise InputError(f"there is nothing to compare with: {cause}")
        opinions = judged(core, samples, np.array(core.vocabulary.indices(labels)))
        names = range(len(labels)) if items is None else list(items)
        return Audit.of(opinions, names, core.vocabulary.classes, "the present model", core.remembered())

    def remembered(self) -> dict[str | int, Label]:
        """The label of each sample that is still held, by its item or else by its position in the stream."""
        return self._core.remembered()

    def relabel(self, corrections: Mapping[str | int, Label]) -> None:
        """Give some of `remembered` their right labels. Later training replays them so, and trusts them."""
        self._core.relabel(dict(zip(corrections, as_labels(list(corrections.values())), strict=True)))

    def save(self, path: PathLike) -> None:
        """Write all but the `scores` to one file, atomically. It replaces a stored learner, but no other file."""
        storage.write(storage.located(path), *snapshot(self._core))

    @classmethod
    def load(
        cls,
        path: PathLike,
        model: nn.Module | None = None,
        *,
        scores: PathLike | None = None,
        device: str = "auto",
        precision: Precision = "auto",
    ) -> Self:
        """Open a file from `save`, or a run's folder. A learner of your own module needs such a `model` to fill.

        With `scores`, recording goes on in that file, from where it stood at the save.
        """
        learner = cls.__new__(cls)
        learner._core = restore(*storage.read(storage.located(path)), str(device), precision, model)
        learner._record_in(scores)
        return learner

    def export(self, path: PathLike) -> None:
        """Write the predictor, with its preprocessing and class names, for `torch.export.load`."""
        if Path(path).exists() and Path(path).suffix != ".pt2":
            raise InputError(f"{path} exists and is not an export; remove it, or choose a name that ends in .pt2")
        self._flushed_once().export(Path(path))

    def __getstate__(self) -> tuple[Any, ...]:
        core = self._core
        module = core.network.given if core.options.model == OWN_MODULE else None
        header, tensors = snapshot(core)
        copies = {name: tensor.detach().to("cpu", copy=True) for name, tensor in tensors.items()}
        return header, copies, "cpu" if core.engine.device.type == "cpu" else "auto", core.engine.precision, module

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._core = restore(*state)

    def _flushed_once(self) -> Core:
        """Until the first batch is full there is no model, so a copy that has been flushed answers."""
        if self._core.method:
            return self._core
        if not self.samples_seen:
            raise InputError("the learner has seen no samples yet; call observe first")
        copy = deepcopy(self)
        copy.flush()
        return copy._core

    def __repr__(self) -> str:
        seen = f"{self.samples_seen:,} samples of {len(self.classes):,} classes"
        return f"Learner({self._core.options.method}, memory={self._core.options.memory}, {seen})"


def _column_names(x: Any) -> tuple[str, ...] | None:
    """Of a data frame, spelled as a table's are."""
    return tuple(column_key(str(name)) for name in x.columns) if hasattr(x, "columns") else None


def _conformed(x: Any, batch: Batch, form: Form) -> Tensor:
    """A data frame's columns are matched by name."""
    if getattr(x, "ndim", 0) == 3 and form.is_pictures and 1 < form.shape[0] in (x.shape[0], x.shape[2]):
        raise InputError(
            f"{list(x.shape)} may be one picture or several grey ones; give [samples, channels, height, width]"
        )
    names = _column_names(x)
    if names and form.columns and names != form.columns and isinstance(batch, Tensor):
        if sorted(names) != sorted(form.columns):
            raise InputError(f"the columns differ from those learned, in {sorted(set(names) ^ set(form.columns))}")
        batch = batch[:, [names.index(name) for name in form.columns]]
    return form.conform(batch)
