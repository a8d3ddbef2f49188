"""mini-WebVision and Food-101N, whose wrong labels come from web searches, in their published layouts."""

from pathlib import Path

from nlcl_fast.data.part import Part
from nlcl_fast.data.samples import FileSamples
from nlcl_fast.data.vocabulary import Label
from nlcl_fast.errors import InputError

_MINI_WEBVISION_CLASSES = 50


def _home(root: Path, names: tuple[str, ...], landmark: str) -> Path:
    """`root`, or the folder in it that the archive unpacks to."""
    for folder in root, *[root / name for name in names]:
        if (folder / landmark).is_file():
            return folder
    raise InputError(f"there is no {landmark} in {root} or {root / names[0]}; give the folder with --root")


def _listed(path: Path) -> list[tuple[int, list[str]]]:
    """Each line's number and fields."""
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot read {path}: {error}") from None
    return [(number, line.split()) for number, line in enumerate(lines, 1) if line.strip()]


def _part(listing: Path, folder: Path, entries: list[tuple[int, str, Label]]) -> Part:
    if not entries:
        raise InputError(f"{listing} lists no picture of this data set")
    lines, names, labels = zip(*entries, strict=True)
    return Part.of(FileSamples(folder, names, (f"{listing}, line", lines)), labels)


def read_mini_webvision(root: Path) -> tuple[Part, Part]:
    """The first 50 classes of WebVision 1.0's pictures from Google, and of its validation set."""
    home = _home(root, ("webvision", "WebVision"), "info/train_filelist_google.txt")

    def part(listing: Path, folder: Path) -> Part:
        entries: list[tuple[int, str, Label]] = []
        for number, fields in _listed(listing):
            if len(fields) != 2 or not fields[1].isdecimal():
                raise InputError(f"{listing}, line {number}: expected a picture's path and its class's number")
            if int(fields[1]) < _MINI_WEBVISION_CLASSES:
                entries.append((number, fields[0], int(fields[1])))
        return _part(listing, folder, entries)

    return (
        part(home / "info/train_filelist_google.txt", home),
        part(home / "info/val_filelist.txt", home / "val_images_256"),
    )


def read_food101n(root: Path) -> tuple[Part, Part]:
    """The two verified lists, whose sizes are those in NTD's paper. The verification flags are not read."""
    home = _home(root, ("Food-101N_release",), "meta/verified_train.tsv")

    def part(listing: Path) -> Part:
        names = [(number, fields[0]) for number, fields in _listed(listing) if not fields[0].startswith("class_name/")]
        return _part(listing, home / "images", [(number, name, name.partition("/")[0]) for number, name in names])

    return part(home / "meta/verified_train.tsv"), part(home / "meta/verified_val.tsv")
