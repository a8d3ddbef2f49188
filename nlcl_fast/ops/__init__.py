"""Fused operations. Each has a PyTorch reference and kernels in Triton or C++, chosen by `backend=`."""

from nlcl_fast.ops.augment import augment, views
from nlcl_fast.ops.augment.mixing import draw_cutmix, draw_mixup_share, mix_targets, mixup
from nlcl_fast.ops.augment.plans import Jitter, draw_resized_crops, five_crops, still_plans
from nlcl_fast.ops.auto_augment import auto_augment
from nlcl_fast.ops.auto_augment.policy import draw_cifar10_policy, draw_crops
from nlcl_fast.ops.average_soft_labels import average_soft_labels
from nlcl_fast.ops.backends import Backend, backend_status
from nlcl_fast.ops.balanced_evict import balanced_admit, balanced_evict
from nlcl_fast.ops.batch_norm import batch_norm
from nlcl_fast.ops.contrast import prototype_loss, queue_loss, supcon_loss
from nlcl_fast.ops.convolve import convolve
from nlcl_fast.ops.masked_mse import masked_mse
from nlcl_fast.ops.max_pool import max_pool
from nlcl_fast.ops.mean_split import Split, mean_split
from nlcl_fast.ops.queue_push import queue_push
from nlcl_fast.ops.sift_loss import sift_loss
from nlcl_fast.ops.sift_loss.noise import noise_matrix, noise_rows, true_shares
from nlcl_fast.ops.soft_label_loss import soft_label_loss
from nlcl_fast.ops.tensors import PADDING
from nlcl_fast.ops.tta_loss import tta_loss
from nlcl_fast.ops.update_prototypes import update_prototypes

__all__ = [
    "PADDING",
    "Backend",
    "Jitter",
    "Split",
    "augment",
    "auto_augment",
    "average_soft_labels",
    "backend_status",
    "balanced_admit",
    "balanced_evict",
    "batch_norm",
    "convolve",
    "draw_cifar10_policy",
    "draw_crops",
    "draw_cutmix",
    "draw_mixup_share",
    "draw_resized_crops",
    "five_crops",
    "masked_mse",
    "max_pool",
    "mean_split",
    "mix_targets",
    "mixup",
    "noise_matrix",
    "noise_rows",
    "prototype_loss",
    "queue_loss",
    "queue_push",
    "sift_loss",
    "soft_label_loss",
    "still_plans",
    "supcon_loss",
    "true_shares",
    "tta_loss",
    "update_prototypes",
    "views",
]
