"""One typical call of each op, for the tests that apply to all of them."""

import torch

from nlcl_fast import ops


def on_copies(op, changed):
    """An op that changes its first arguments, as a function that returns their new values and then its own result."""

    def functional(*args, **options):
        state = [arg.clone() for arg in args[:changed]]
        result = op(*state, *args[changed:], **options)
        return (*state,) if result is None else (*state, result)

    return functional


def typical_calls(dtype=torch.float32, rows=16, classes=10):
    """By name: the op, and its positional arguments."""
    logits, labels = torch.randn(rows, classes).to(dtype), torch.randint(classes, (rows,))
    pictures = torch.randint(256, (rows, 3, 8, 8), dtype=torch.uint8)
    noise = ops.noise_matrix(0.6, torch.ones(classes))
    others, ring = torch.randn(min(classes, 20), classes).to(dtype), (torch.arange(min(classes, 20)), torch.tensor(3))
    return {
        "average_soft_labels": (
            on_copies(ops.average_soft_labels, 1),
            (torch.rand(rows, classes), torch.randperm(rows), logits),
        ),
        "prototype_loss": (ops.prototype_loss, (logits, others, labels % 20)),
        "queue_loss": (ops.queue_loss, (logits, logits.roll(1, 0), others)),
        "queue_push": (on_copies(ops.queue_push, 3), (others, *ring, logits, labels)),
        "supcon_loss": (ops.supcon_loss, (logits, labels)),
        "update_prototypes": (on_copies(ops.update_prototypes, 1), (others, logits, labels % 20, labels > 1)),
        "augment": (ops.augment, (pictures, ops.Jitter(rotation=0.3, contrast=0.2).draw(rows, "cpu"))),
        "auto_augment": (ops.auto_augment, (pictures, ops.draw_cifar10_policy(rows, 8, 8, "cpu"))),
        "balanced_evict": (ops.balanced_evict, (labels, logits[:, 0], rows // 2)),
        "masked_mse": (ops.masked_mse, (logits, labels, torch.rand(classes) < 0.7)),
        "mean_split": (ops.mean_split, (logits[:, 0], 3, 4)),
        "sift_loss": (ops.sift_loss, (logits, labels, torch.rand(classes) + 0.1, noise)),
        "soft_label_loss": (ops.soft_label_loss, (logits, torch.rand(rows, classes))),
        "tta_loss": (ops.tta_loss, (torch.stack([logits, -logits]), labels)),
        "views": (ops.views, (pictures, ops.five_crops(8, 8, "cpu"))),
    }


NAMES = list(typical_calls())


def on_device(args, device):
    return [arg.to(device) if isinstance(arg, torch.Tensor) else arg for arg in args]
