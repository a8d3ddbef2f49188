import pytest
import torch
from torch.nn.functional import interpolate, pad
from torchvision.transforms import AutoAugment, AutoAugmentPolicy, InterpolationMode
from torchvision.transforms.autoaugment import _apply_op

from nlcl_fast import ops
from nlcl_fast.ops.auto_augment.program import Code, operation
from tests.ops.helpers import strided
from tests.targets import reference

WARPS = ["ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate"]
BLENDS = ["Brightness", "Color", "Contrast", "Sharpness", "AutoContrast"]
TABLES = ["Posterize", "Solarize", "Equalize", "Invert"]
NAMES = [*WARPS, *BLENDS, *TABLES]


def pictures_like_photos(count, channels, height, width):
    """Smooth, and short of the full range, so that contrast and equalisation have work to do."""
    smooth = interpolate(torch.rand(count, channels, 4, 4), (height, width), mode="bilinear")
    return (20 + 180 * smooth + 20 * torch.rand_like(smooth)).byte()


def programs_of(*rows):
    return torch.tensor(rows, dtype=torch.int32)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("shape", [(3, 32, 32), (1, 21, 34)])
def test_the_reference_matches_torchvision(name, shape):
    picture = pictures_like_photos(1, *shape)
    magnitudes, signed = AutoAugment()._augmentation_space(10, shape[1:])[name]
    for level in range(10):
        for sign in (1, -1) if signed else (1,):
            magnitude = sign * magnitudes[level].item() if magnitudes.dim() else 0
            actual = reference(ops.auto_augment, picture, programs_of([operation(name, level, sign, *shape[1:])]))
            # A point exactly between two pixels may take either, so a warp may match a hair to either side.
            nudges = (0.999, 1, 1.001) if name in WARPS else (1,)
            expected = [
                _apply_op(picture, name, magnitude * nudge, InterpolationMode.NEAREST, None) for nudge in nudges
            ]
            error = (actual.int() - torch.stack(expected)).abs().amin(0)
            assert error.max() <= (1 if name in BLENDS else 0), (level, sign)


@pytest.mark.parametrize("shape", [(3, 32, 32), (1, 21, 61), (3, 2, 1)])
def test_parity_of_each_operation(kernel, shape):
    programs = programs_of(*[[operation(name, 7, sign, *shape[1:])] for name in NAMES for sign in (1, -1)])
    pictures = pictures_like_photos(len(programs), *shape)
    assert torch.equal(*(run(ops.auto_augment, pictures, programs) for run in (kernel, reference)))


@pytest.mark.parametrize("rows", [0, 24])
def test_parity_of_whole_programs(kernel, rows):
    programs = torch.cat([ops.draw_crops(rows, 32, "cpu"), ops.draw_cifar10_policy(rows, 32, 32, "cpu")], 1)
    args, index = (strided(pictures_like_photos(7, 3, 32, 32)), strided(programs)), torch.randint(7, (rows,))
    assert torch.equal(*(run(ops.auto_augment, *args, index=index) for run in (kernel, reference)))


def test_parity_of_crops_that_may_miss_the_picture(kernel):
    args = pictures_like_photos(40, 1, 5, 7), ops.draw_crops(40, 7, "cpu", padding=8)
    assert torch.equal(*(run(ops.auto_augment, *args) for run in (kernel, reference)))


def test_a_flat_picture_is_not_stretched(target):
    picture = torch.full((1, 3, 32, 32), 77, dtype=torch.uint8)
    program = programs_of([operation(name, 0, 1, 32, 32) for name in ("AutoContrast", "Equalize")])
    assert torch.equal(target(ops.auto_augment, picture, program), picture)


def test_crops_are_every_window_of_the_padded_picture_and_its_mirror():
    picture = pictures_like_photos(1, 1, 6, 5)
    padded = pad(picture, (1, 1, 1, 1))
    windows = torch.cat([padded[..., y : y + 6, x : x + 5] for y in range(3) for x in range(3)])
    crops = ops.auto_augment(picture, ops.draw_crops(400, 5, "cpu", padding=1), index=torch.zeros(400).long())
    assert torch.equal(crops.unique(dim=0), torch.cat([windows, windows.flip(3)]).unique(dim=0))


def test_the_policy_is_drawn_for_each_sample_at_the_published_rates():
    stages = [stage for policy in AutoAugment(AutoAugmentPolicy.CIFAR10).policies for stage in policy]
    codes = ops.draw_cifar10_policy(20_000, 32, 32, "cpu")[..., 0]
    for code, names in (Code.WARP, WARPS), (Code.EQUALIZE, ["Equalize"]), (Code.COLOUR, ["Color"]):
        expected = sum(chance for name, chance, _ in stages if name in names) / len(stages)
        assert (codes == code).float().mean().item() == pytest.approx(expected, abs=0.006)
