"""A buffer with the calls of Mammoth's."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from nlcl_fast.adapters.strategies import make_sampler
from nlcl_fast.samplers import Sampler
from nlcl_fast.samplers.classes import ranks_in_class

Transform = Callable[[Tensor], Tensor] | None
Device = torch.device | str | None

_FIELDS = "examples", "labels", "logits", "task_labels", "true_labels"


def _transformed(examples: Tensor, transform: Transform) -> Tensor:
    """Mammoth's transforms take one sample."""
    return torch.stack([transform(example) for example in examples]) if transform and len(examples) else examples


class Buffer:
    """The fields are attributes, with a row for each stored sample. To load a buffer, assign to them and to
    `num_seen_examples`.

    Args:
        buffer_size: The most samples to hold.
        device: Where they live.
        sample_selection_strategy: Which sampler. It never reads `true_labels`.
        model: For a sampler that scores.
        options: The sampler's own.
    """

    def __init__(
        self,
        buffer_size: int,
        device: Device = "cpu",
        sample_selection_strategy: str = "reservoir",
        model: nn.Module | None = None,
        **options: Any,
    ) -> None:
        self._recipe = sample_selection_strategy, buffer_size, model
        self.buffer_size, self.device, self._options = buffer_size, device, options
        self._sampler = make_sampler(*self._recipe, device=device, **options)
        self._assigned: dict[str, Tensor] = {}
        self.attributes, self.num_seen_examples, self._labelled = list(_FIELDS), 0, True
        self.sample_selection_fn = self

    def update(self, indexes: Any, values: Any) -> None:
        """For `sample_selection_fn.update`. The sampler computes its own scores, so these are not needed."""

    @property
    def sampler(self) -> Sampler:
        if "examples" in self._assigned:
            # Mammoth's own fields have rows to spare, which this count cuts off.
            self.num_seen_examples = self.num_seen_examples or len(self._assigned["examples"])
            fields = {name: values[: self.num_seen_examples] for name, values in self._assigned.items()}
            x, y, extras = self._for_sampler(fields)
            self._sampler.refill(x, y, self.num_seen_examples, **extras)
            self._assigned = {}
        return self._sampler

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in _FIELDS:
            super().__setattr__(name, value)
        else:
            self._assigned = (self._assigned or self._fields()) | {name: value}

    def __getattr__(self, name: str) -> Tensor:
        if name not in _FIELDS or name not in (fields := self._assigned or self._fields()):
            raise AttributeError(f"the buffer has no {name}")
        return fields[name]

    def _for_sampler(self, fields: dict[str, Tensor]) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        x, self._labelled = fields["examples"], "labels" in fields
        y = fields["labels"] if self._labelled else torch.zeros(len(x), dtype=torch.int64)
        return x, y, {name: fields[name] for name in _FIELDS[2:] if name in fields}

    def _fields(self) -> dict[str, Tensor]:
        """Views, so that writing to one changes the buffer."""
        names = {"examples": "x", "labels": "y"} if self._labelled else {"examples": "x"}
        names |= {name: name for name in self._sampler.extras}
        return {field: self._sampler.column(name) for field, name in names.items()} if self._sampler else {}

    def add_data(
        self,
        examples: Tensor,
        labels: Tensor | None = None,
        logits: Tensor | None = None,
        task_labels: Tensor | None = None,
        attention_maps: Any = None,
        true_labels: Tensor | None = None,
        sample_selection_scores: Tensor | None = None,
    ) -> None:
        if attention_maps is not None:
            raise ValueError("this buffer does not store attention maps")
        sampler, given = self.sampler, zip(_FIELDS, (examples, labels, logits, task_labels, true_labels), strict=True)
        if sampler and self._labelled != (labels is not None):
            raise ValueError("either every batch has labels, or none has")
        x, y, extras = self._for_sampler({name: values for name, values in given if values is not None})
        sampler.update(x, y, **extras)
        self.num_seen_examples += len(x)

    def get_data(
        self,
        size: int,
        transform: Transform = None,
        return_index: bool = False,
        device: Device = None,
        mask_task_out: int | None = None,
        cpt: int | None = None,
        return_not_aug: bool = False,
        not_aug_transform: Transform = None,
        force_indexes: Sequence[int] | Tensor | None = None,
    ) -> tuple[Tensor, ...]:
        if force_indexes is not None:
            slots = torch.as_tensor(force_indexes)
        elif mask_task_out is None:
            slots = self.sampler.draw(size)
        elif cpt is None:
            raise ValueError("mask_task_out needs cpt, the classes in each task")
        else:
            slots = self.sampler.draw(self.buffer_size)
            slots = slots[self.labels[slots] // cpt != mask_task_out][:size]
        examples, *rest = self.get_data_by_index(slots, None, device)
        plain = [_transformed(examples.clone(), not_aug_transform)] if return_not_aug else []
        return *[slots.to(examples.device)] * return_index, *plain, _transformed(examples, transform), *rest

    def get_data_by_index(self, indexes: Any, transform: Transform = None, device: Device = None) -> tuple[Tensor, ...]:
        sampler = self.sampler
        x, y, *extras = (t.to(device or self.device) for t in sampler.take(torch.as_tensor(indexes), *sampler.extras))
        return _transformed(x, transform), *[y] * self._labelled, *extras

    def get_all_data(self, transform: Transform = None, device: Device = None) -> tuple[Tensor, ...]:
        return self.get_data_by_index(torch.arange(len(self)), transform, device)

    def get_balanced_data(self, size: int, transform: Transform = None, n_classes: int = -1) -> tuple[Tensor, ...]:
        """As evenly by class as the buffer allows. With `n_classes`, only from that many of the commonest."""
        slots = self.sampler.draw(self.buffer_size)
        if n_classes > 0:
            classes, counts = self.labels.unique(return_counts=True)
            slots = slots[torch.isin(self.labels[slots], classes[counts.argsort(descending=True)[:n_classes]])]
        ranks, _ = ranks_in_class(self.labels[slots])
        return self.get_data_by_index(slots[ranks.argsort(stable=True)[:size]], transform)

    def serialize(self, out_device: Device = "cpu") -> dict[str, Tensor]:
        return {name: values.to(out_device, copy=True) for name, values in (self._assigned or self._fields()).items()}

    def to(self, device: Device) -> "Buffer":
        state = self.sampler.state_dict()
        self.device, self._sampler = device, make_sampler(*self._recipe, device=device, **self._options)
        self._sampler.load_state_dict(state)
        return self

    def empty(self) -> None:
        self._sampler.clear()
        self._assigned, self.num_seen_examples = {}, 0

    def is_empty(self) -> bool:
        return not self.sampler

    def is_full(self) -> bool:
        return len(self) == self.buffer_size

    def __len__(self) -> int:
        return len(self.sampler)
