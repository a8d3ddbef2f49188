"""The same jobs, as one would write them without this library."""

import random
from collections import Counter, defaultdict
from functools import partial

import torch
from torch.nn.functional import cross_entropy, normalize
from torchvision.transforms import v2


def with_gradient(function, first, *rest, upstream=None):
    """A call without arguments, which goes backward too if `first` asks for a gradient."""
    if not first.requires_grad:
        return partial(function, first, *rest)
    return lambda: torch.autograd.grad(function(first, *rest), first, upstream)


def against_reference(op, *arguments, compiled=True, upstream=None):
    """An op, and as its rivals the reference, eager and compiled."""
    plain = partial(op, backend="reference")
    forms = {"eager": plain} | ({"`torch.compile`": torch.compile(plain, dynamic=False)} if compiled else {})
    calls = {name: with_gradient(form, *arguments, upstream=upstream) for name, form in forms.items()}
    return with_gradient(op, *arguments, upstream=upstream), calls


def evict_per_sample(labels, scores, capacity):
    """As the paper's algorithm reads: group the memory and drop one sample, for each sample too many."""
    labels, scores, alive = labels.tolist(), scores.tolist(), list(range(len(labels)))
    while len(alive) > capacity:
        largest = Counter(labels[index] for index in alive).most_common(1)[0][0]
        alive.remove(max((index for index in alive if labels[index] == largest), key=scores.__getitem__))
    return alive


def evict_grouping_once(labels, scores, capacity):
    """The quickest plain Python that we know of."""
    scores, groups = scores.tolist(), defaultdict(list)
    for index, label in enumerate(labels.tolist()):
        groups[label].append(index)
    keep = torch.ones(len(scores), dtype=torch.bool)
    for _ in range(len(scores) - capacity):
        members = max(groups.values(), key=len)
        worst = max(members, key=scores.__getitem__)
        members.remove(worst)
        keep[worst] = False
    return keep


def supcon(features, labels, temperature):
    features = normalize(features)
    itself = torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    positive = (labels[:, None] == labels) & ~itself
    log_probabilities = (features @ (features.T / temperature)).masked_fill(itself, -1e9).log_softmax(1)
    return -((log_probabilities * positive).sum(1) / positive.sum(1).clamp(min=1)).mean()


def prototype(features, prototypes, labels, temperature):
    return cross_entropy(normalize(features) / temperature @ normalize(prototypes).T, labels)


def queue(queries, keys, negatives, temperature):
    queries = normalize(queries) / temperature
    logits = torch.cat([(queries * normalize(keys)).sum(1, keepdim=True), queries @ normalize(negatives).T], 1)
    return -logits.log_softmax(1)[:, 0].mean()


_TO_INPUT = [v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.47] * 3, [0.25] * 3)]


def jitter():
    return v2.Compose(
        [
            v2.RandomHorizontalFlip(),
            v2.RandomAffine(11.5, (1 / 8, 1 / 8), (0.94, 1.32), interpolation=v2.InterpolationMode.BILINEAR),
            v2.ColorJitter(0.3, 0.4, 0.4),
            v2.RandomGrayscale(0.1),
            *_TO_INPUT,
        ]
    )


def weak_view(side):
    return v2.Compose([v2.RandomCrop(side, padding=4), v2.RandomHorizontalFlip(), *_TO_INPUT])


def strong_view(side):
    policy = v2.AutoAugment(v2.AutoAugmentPolicy.CIFAR10)
    return v2.Compose([v2.RandomCrop(side, padding=4), v2.RandomHorizontalFlip(), policy, *_TO_INPUT])


def per_sample(transform, pictures):
    return torch.stack([transform(picture) for picture in pictures])


def five_views(pictures):
    """Batched, which torchvision allows here since every picture gets the same crops."""
    side = pictures.shape[-1]
    crops = v2.functional.five_crop(pictures, [3 * side // 4] * 2)
    return torch.stack([v2.functional.resize(crop, [side, side], antialias=False) for crop in crops])


class ListMemory:
    """NTD's algorithm over a list of records, scoring one sample's five views at a time."""

    def __init__(self, model, capacity):
        self.model, self.capacity, self.records = model, capacity, []

    @torch.no_grad()
    def update(self, x, y):
        self.model.eval()
        for picture, label in zip(x, y, strict=True):
            score = cross_entropy(self.model(five_views(picture)), label.expand(5))
            self.records.append((picture, label.item(), score.item()))
        self.model.train()
        _, labels, scores = zip(*self.records, strict=True)
        keep = evict_grouping_once(torch.tensor(labels), torch.tensor(scores), self.capacity).tolist()
        self.records = [record for record, kept in zip(self.records, keep, strict=True) if kept]


class SlotLoop:
    """A reservoir in preallocated tensors, which takes one sample at a time."""

    def __init__(self, capacity):
        self.capacity, self.seen, self.columns = capacity, 0, None

    def add_data(self, *batch):
        self.columns = self.columns or [values.new_zeros(self.capacity, *values.shape[1:]) for values in batch]
        for row in range(len(batch[0])):
            slot, self.seen = self.seen if self.seen < self.capacity else random.randint(0, self.seen), self.seen + 1
            for column, values in zip(self.columns, batch, strict=True) if slot < self.capacity else ():
                column[slot] = values[row]

    def get_data(self, size):
        slots = torch.tensor(random.sample(range(min(self.seen, self.capacity)), size))
        return [column[slots] for column in self.columns]
