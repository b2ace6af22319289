"""Image files, and folders of them with one subfolder a class."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from accel.data.arrays import target_table
from accel.data.dataset import Dataset
from accel.data.preprocessing.pixels import full_range, rescale_files
from accel.data.readers.streams import MAX_BYTES
from accel.data.table import Table
from accel.data.values import counted, listing
from accel.errors import DataError, setting

ENDINGS = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp"}
ENDINGS |= {".pgm", ".ppm", ".pbm"}
_PARTS = {
    role: re.compile(rf"(^|[\W_])({words})(_?set|_?data|_?images)?\d*($|[\W_])", re.IGNORECASE)
    for role, words in {
        "train": "train|training",
        "test": "test|testing",
        "validation": "val|valid|validation|dev|eval",
    }.items()
}
_FILES_AT_ONCE = 256
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def is_image(path: Path) -> bool:
    """Whether a file is named as an image."""
    return path.suffix.lower() in ENDINGS and not path.is_dir()


def read_training(
    folder: Path, labelled: bool, shape: tuple[int, ...] = (), size: int | None = None
) -> Dataset:
    """Images at `shape`, `size` or else their commonest; from train/ and test/ if it has those."""
    parts = _parts(folder)
    files, labels, notes = _list(parts.get("train", folder), labelled)
    shape, resized = (_picture_shape(shape), 0) if shape else _common_shape(files, size)
    if resized:
        notes.append(f"{counted(resized, 'image')} resized to {shape[2]}x{shape[1]}")
    train = _dataset(files, labels, shape, notes)
    if "train" not in parts:
        return train
    notes += [
        f"{path} is not used" for name, path in parts.items() if name not in ("train", "test")
    ]
    if "test" not in parts:
        return train
    test = read_like([parts["test"]], shape, labelled=False)
    if (
        labelled
        and not (test.targets and {*test.targets.words["y"]} <= {*(labels or ())})
        and (test.targets is None or len(test.targets.words["y"]) == 1)
    ):
        notes.append(f"{parts['test']} has no folders of classes, so it is not scored")
        return train
    pixels = rescale_files(
        test.inputs.values,
        test.pixel_depth,
        255 if train.pixel_depth == 8 else full_range(train.inputs.values),
        train.pixel_depth,
    )
    return replace(train, test=replace(test, inputs=Table(pixels), pixel_depth=train.pixel_depth))


def read_like(paths: Sequence[Path], shape: tuple[int, ...], labelled: bool) -> Dataset:
    """Image files, or one folder, converted to `shape`."""
    shape = _picture_shape(shape)
    if paths[0].is_dir():
        parts = _parts(paths[0])
        folder = parts.get("test", parts.get("train", paths[0]))
        files, labels, notes = _list(folder, labelled)
        return _dataset(files, labels, shape, notes)
    return _dataset(paths, None, shape, [])


def _picture_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    if len(shape) != 3 or shape[0] not in _MODES:
        raise DataError("the model was not trained on pictures; give data like its training data")
    return shape


def _parts(folder: Path) -> dict[str, Path]:
    """The folders of a split, such as Training/ and Testing/, as "train", "test" or their names."""
    folders = sorted(p for p in folder.iterdir() if p.is_dir() and not _hidden(p.name))
    roles = [next((r for r, name in _PARTS.items() if name.search(p.name)), None) for p in folders]
    if roles.count("train") != 1:
        return {}
    train = folders[roles.index("train")]
    has_classes = any(path.is_dir() and not _hidden(path.name) for path in train.iterdir())
    if None in roles and not (has_classes and len(folders) - roles.count(None) > 1):
        return {}  # a class of trains, among other vehicles
    unique = [role if roles.count(role) == 1 else None for role in roles]
    return {role or path.name: path for role, path in zip(unique, folders, strict=True)}


def _hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "Thumbs.db")


def _list(folder: Path, labelled: bool) -> tuple[list[Path], list[str] | None, list[str]]:
    """A folder's images in order of name, their classes, and notes."""
    # rglob does not enter linked folders, and classes are often links.
    found = [p for top in folder.iterdir() for p in (top.rglob("*") if top.is_dir() else [top])]
    found = [p for p in found if p.is_file() and not any(map(_hidden, p.relative_to(folder).parts))]
    files = sorted(filter(is_image, found))
    if not files:
        raise DataError(f"{folder} holds no IDX files and no images; give a table by its file name")
    others = sorted(path.name for path in found if not is_image(path))
    notes = [f"skipped, not images: {listing(others, 4)}"] if others else []
    unsorted = [path for path in files if path.parent == folder]
    if unsorted and labelled:
        raise DataError(
            f"{unsorted[0]} has no class; put each image in a subfolder named for its class"
        )
    return files, None if unsorted else [path.relative_to(folder).parts[0] for path in files], notes


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    from PIL import Image

    try:
        with Image.open(path) as image:
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise DataError(f"cannot read the image {path} ({error}); replace or remove it") from error


def _file_shape(path: Path) -> tuple[int, int, int]:
    with _opened(path) as image:
        quarter_turned = image.getexif().get(0x0112, 1) in (5, 6, 7, 8)
        height, width = image.size if quarter_turned else image.size[::-1]
        return 1 if image.mode[0] in "1LIF" else 3, height, width


def _in_parallel(function: Callable[[Path], Any], files: Sequence[Path]) -> Iterator[Any]:
    with ThreadPoolExecutor() as pool:  # Pillow decodes and resizes without Python's lock
        for start in range(0, len(files), _FILES_AT_ONCE):
            yield from pool.map(function, files[start : start + _FILES_AT_ONCE])


def _common_shape(files: Sequence[Path], size: int | None) -> tuple[tuple[int, ...], int]:
    """With how many of the images have another size."""
    shapes = list(_in_parallel(_file_shape, files))
    sizes = Counter(shape[1:] for shape in shapes)
    chosen = (size, size) if size else sizes.most_common(1)[0][0]
    return (max(shape[0] for shape in shapes), *chosen), len(files) - sizes[chosen]


def _dataset(
    files: Sequence[Path], labels: list[str] | None, shape: tuple[int, ...], notes: list[str]
) -> Dataset:
    if len(files) * math.prod(shape) > MAX_BYTES:
        raise DataError(
            f"{len(files):,} images of {shape[2]}x{shape[1]} pass the limit of "
            f"{MAX_BYTES:,} bytes; give a smaller {setting('image_size')}"
        )
    pixels, is_deep = np.empty((len(files), *shape), np.uint8), np.zeros(len(files), bool)
    for row, image in enumerate(_in_parallel(partial(_load, shape=shape), files)):
        is_deep[row] = image.dtype != np.uint8
        pixels = pixels.astype(np.result_type(pixels, image), copy=False)
        pixels[row] = image
    if is_deep.any() and not is_deep.all():
        pixels[~is_deep] = pixels[~is_deep] * (full_range(pixels[is_deep]) / 255)
    targets = None if labels is None else target_table(labels)
    names, depth = tuple(map(str, files)), 16 if is_deep.any() else 8
    return Dataset(Table(pixels), targets, notes=notes, files=names, pixel_depth=depth)


def _load(path: Path, shape: tuple[int, ...]) -> np.ndarray:
    """[channels, height, width]: bytes, or the values of a deeper grey image as float32."""
    from PIL import Image, ImageOps

    with _opened(path) as opened:
        image = ImageOps.exif_transpose(opened)
        if image.mode[0] in "IF":
            values = np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0)
            resized = np.asarray(Image.fromarray(values).resize((shape[2], shape[1])))
            return np.broadcast_to(np.clip(resized, values.min(), values.max()), shape)
        if image.has_transparency_data and shape[0] != 4:
            image = Image.alpha_composite(
                Image.new("RGBA", image.size, "white"), image.convert("RGBA")
            )
        image = image.convert(_MODES[shape[0]]).resize((shape[2], shape[1]))
        return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
