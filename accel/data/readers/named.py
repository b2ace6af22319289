"""Data sets known by name: three from scikit-learn, and two that are downloaded once."""

import hashlib
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from accel.data.dataset import Dataset
from accel.data.readers.idx import Files
from accel.data.readers.streams import open_bytes
from accel.data.table import Table
from accel.errors import DataError
from accel.files import cache_folder, replacing

BUNDLED = ("digits", "iris", "wine")
_MAX_BYTES = 1 << 26
_FILES = {
    ("train", "images"): "train-images-idx3-ubyte",
    ("train", "labels"): "train-labels-idx1-ubyte",
    ("test", "images"): "t10k-images-idx3-ubyte",
    ("test", "labels"): "t10k-labels-idx1-ubyte",
}


@dataclass(frozen=True)
class Download:
    """Where the four gzipped IDX files are, and their SHA-256 once unpacked."""

    url: str
    digests: tuple[str, ...]


DOWNLOADS = {
    "mnist": Download(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        (
            "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
            "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
            "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
            "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
        ),
    ),
    "fashion-mnist": Download(
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
        (
            "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
            "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
            "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
            "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
        ),
    ),
}


def read_digits() -> Dataset:
    """1,797 images of 1x8x8, in 0 to 1."""
    from sklearn.datasets import load_digits

    bunch = load_digits()
    return Dataset.from_arrays((bunch.images / 16).astype(np.float32), bunch.target)


def bundled_table(name: str) -> Table:
    """`iris` or `wine`, with the class last."""
    from sklearn import datasets

    bunch = getattr(datasets, f"load_{name}")()
    return Table(
        np.column_stack([bunch.data, bunch.target]),
        (*bunch.feature_names, "class"),
        named=True,
        words={"class": tuple(bunch.target_names.tolist())},
        origin=name,
    )


def fetch(name: str, parts: Iterable[str]) -> Files:
    """The cached files of "train" or "test" or both, downloaded if absent or damaged."""
    import pooch

    root = cache_folder()
    download, files = DOWNLOADS[name], {}
    for (key, file), digest in zip(_FILES.items(), download.digests, strict=True):
        if key[0] in parts:
            files[key] = path = Path(root, "data", name, file)
            if not path.is_file() or pooch.file_hash(str(path)) != digest:
                _download(f"{download.url}{file}.gz", path, digest)
    return files


def _download(url: str, path: Path, digest: str) -> None:
    import pooch

    remedy = "get the four IDX files some other way, and give their folder as the data"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            packed = Path(scratch, f"{path.name}.gz")
            pooch.HTTPDownloader(timeout=30)(url, str(packed), None)
            with open_bytes(packed) as stream:
                data = stream.read(_MAX_BYTES)
    except (OSError, DataError) as error:
        cause = getattr(error, "strerror", None) or type(error).__name__
        raise DataError(f"cannot download {url} to {path.parent} ({cause});\n{remedy}") from error
    if hashlib.sha256(data).hexdigest() != digest:
        raise DataError(f"{url} does not have the expected SHA-256;\n{remedy}")
    with replacing(path) as draft:
        draft.write_bytes(data)
