"""One typical call of each op, for the tests that apply to all of them."""

import torch

from nlcl_fast import ops


def typical_calls(dtype=torch.float32, rows=16, classes=10):
    """By name: the op, and its positional arguments."""
    logits, labels = torch.randn(rows, classes).to(dtype), torch.randint(classes, (rows,))
    pictures = torch.randint(256, (rows, 3, 8, 8), dtype=torch.uint8)
    noise = ops.noise_matrix(0.6, torch.ones(classes))
    return {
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
