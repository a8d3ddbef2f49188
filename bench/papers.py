"""The two papers as they read, in stock PyTorch: float32, lists for memories, and per-sample augmentation."""

import random
from copy import deepcopy

import torch
from torch.nn.functional import cross_entropy, normalize, one_hot
from torchvision.transforms import v2

from bench import rivals

CLASSES = 10


def descend(loss, optimiser):
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()


def shuffled(records, size):
    records = random.sample(records, len(records))
    return [records[first : first + size] for first in range(0, len(records), size)]


def collated(records, transform):
    x = rivals.per_sample(transform, [record[0] for record in records])
    return x, torch.tensor([record[1] for record in records], device=x.device)


def ntd(model, tasks, capacity, epochs):
    optimiser = torch.optim.SGD(model.parameters(), 0.01, 0.9, weight_decay=1e-4, nesterov=True)
    memory, strong, cutmix = rivals.ListMemory(model, capacity), rivals.strong_view(32), v2.CutMix(num_classes=CLASSES)

    def train_on(x, y):
        x, y = cutmix(x, y) if random.random() < 0.5 else (x, y)
        descend(cross_entropy(model(x), y), optimiser)

    # The memory keeps network inputs, and augmentation takes bytes.
    def replayed(records):
        return collated([(((x * 0.25 + 0.47) * 255).byte(), y) for x, y, _ in records], strong)

    for number, (pictures, labels) in enumerate(tasks):
        for raw, y in zip(pictures.split(16), labels.split(16), strict=True):
            x = (raw / 255 - 0.47) / 0.25
            old = [replayed(random.sample(memory.records, 16))] if number else []
            train_on(*map(torch.cat, zip((x, y), *old, strict=True)))
            memory.update(x, y)
        for _ in range(epochs):
            for records in shuffled(memory.records, 16):
                train_on(*replayed(records))


def nlocl(model, pictures, labels, warmup_epochs, epochs):
    """For one chunk. `model` is a Sequential that ends in its classifier."""
    body, head, device = model[:-1], model[-1], labels.device
    net1 = torch.nn.Sequential(body, torch.nn.Linear(head.in_features, 128).to(device))
    optimiser = torch.optim.SGD([*net1.parameters(), *head.parameters()], 0.01, 0.9, weight_decay=5e-4)
    weak, strong = rivals.weak_view(32), rivals.strong_view(32)
    chunk = [
        (x, y, one_hot(torch.tensor(y, device=device), CLASSES).float())
        for x, y in zip(pictures, labels.tolist(), strict=True)
    ]
    for _ in range(warmup_epochs):
        for records in shuffled(chunk, 64):
            x, y = collated(records, weak)
            descend(cross_entropy(model(x), y), optimiser)

    with torch.no_grad():
        losses = (model.eval()((pictures / 255 - 0.47) / 0.25).softmax(1) - one_hot(labels, CLASSES)).square().sum(1)
    sides = (losses <= losses.mean()).tolist()
    clean, noisy = (
        [record for record, side in zip(chunk, sides, strict=True) if side == wanted] for wanted in (True, False)
    )
    model.train()
    net2, prototypes, queue = (
        deepcopy(net1).eval(),
        torch.randn(CLASSES, 128, device=device),
        torch.randn(1024, 128, device=device),
    )

    for _ in range(epochs):
        for records in shuffled(clean, 64):
            (x, y), doubted = collated(records, weak), random.sample(noisy, min(64, len(noisy)))
            share, targets = random.betavariate(4, 4), one_hot(y, CLASSES).float()
            features = body(torch.cat([x.lerp(x.roll(1, 0), share), collated(doubted, strong)[0]]))
            (logits, noisy_logits), queries = head(features).split([len(x), len(doubted)]), net1[1](features[len(x) :])
            with torch.no_grad():
                keys = net2(collated(doubted, weak)[0])
                soft = torch.stack(
                    [r[2].lerp_(row.softmax(0), 0.1) for r, row in zip(doubted, noisy_logits, strict=True)]
                )
                for query, label in zip(queries, (guesses := soft.argmax(1)).tolist(), strict=True):
                    prototypes[label] = normalize(prototypes[label].lerp(query, 0.001), dim=0)
            noisy_loss = (
                cross_entropy(noisy_logits, soft)
                + rivals.supcon(torch.cat([queries, keys]), guesses.repeat(2), 0.1)
                + rivals.prototype(queries, prototypes, guesses, 0.1)
                + rivals.queue(queries, keys, queue, 0.1)
            )
            descend(cross_entropy(logits, targets.lerp(targets.roll(1, 0), share)) + noisy_loss / 16, optimiser)
            queue = torch.cat([keys, queue])[:1024]
            for slow, fast in zip(net2.parameters(), net1.parameters(), strict=True):
                slow.data.lerp_(fast.data, 0.001)
