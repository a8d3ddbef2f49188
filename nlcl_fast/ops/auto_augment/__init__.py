import torch
from torch import Tensor

from nlcl_fast.ops.auto_augment import reference
from nlcl_fast.ops.backends import Backend
from nlcl_fast.ops.checks import check, check_pictures, checked_sources
from nlcl_fast.ops.dispatch import Op


def _allocate(pictures: Tensor, _index: Tensor | None, programs: Tensor) -> Tensor:
    return pictures.new_empty(programs.shape[0], *pictures.shape[1:])


_op = Op(__name__, reference.auto_augment, "Tensor pictures, Tensor? index, Tensor programs", _allocate)


def auto_augment(
    pictures: Tensor, programs: Tensor, *, index: Tensor | None = None, backend: Backend = "auto"
) -> Tensor:
    """Gather pictures and run each through its own sequence of AutoAugment operations, in one launch.

    The arithmetic is in integers, so all backends agree exactly.

    Args:
        pictures: `[pictures, 1 or 3, height, width]`, uint8.
        programs: `[rows, stages, 7]`, from `draw_crops` or `draw_cifar10_policy`. Join several along the stages.
        index: `[rows]`: the picture that each row reads. By default, its own.

    Returns:
        `[rows, channels, height, width]`, uint8.
    """
    check_pictures(pictures, (torch.uint8,))
    if pictures.shape[1] not in (1, 3):
        raise ValueError(f"pictures must have 1 or 3 channels, not {pictures.shape[1]}")
    check("programs", programs, (torch.int32,), "rows", "stages", 7)
    if programs.shape[1] == 0:
        raise ValueError("programs must have at least one stage")
    return _op(pictures, checked_sources(pictures, index, programs.shape[0], "programs"), programs, backend=backend)
