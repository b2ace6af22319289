"""Reading a source of data: choosing its reader, and giving its columns their roles."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path

import numpy as np

from accel.data.dataset import Dataset
from accel.data.options import DEFAULTS, ReadOptions
from accel.data.preprocessing import roles
from accel.data.preprocessing.codec import Codec
from accel.data.readers import excel, fann, idx, images, named, parquet, text
from accel.data.readers.npz import read_npz
from accel.data.readers.streams import open_text, source_title, suffix
from accel.data.table import Table
from accel.data.values import counted
from accel.errors import DataError, setting
from accel.files import PathLike


def read(source: PathLike, options: ReadOptions = DEFAULTS) -> Dataset:
    """Training data from a file, a folder, a data set's name, or `-` for standard input."""
    source = os.fspath(source)
    if files := _idx_files(source, ("train", "test")):
        found: Dataset | tuple[Table, list[str]] = idx.read_training(files, options.labelled)
    elif os.path.isdir(source) and not _is_name(source):
        found = images.read_training(Path(source), options.labelled)
    else:
        found = read_file(source, options, classes=options.task != "regress")
    if isinstance(found, Dataset):
        dataset = _without_columns(found, source, options)
    else:
        dataset = roles.for_training(found[0], options, found[1])
    return _checked(dataset.with_task(options.task), source, options.labelled)


def read_for(
    codec: Codec,
    sources: Sequence[PathLike],
    options: ReadOptions = DEFAULTS,
    need_targets: bool = False,
) -> Dataset:
    """Data to score or to predict from, read the way that the model was trained."""
    names = [os.fspath(source) for source in sources]
    paths = [Path(name) for name in names]
    need_targets = need_targets and bool(codec.targets)
    if not paths or (len(paths) > 1 and not all(map(images.is_image, paths))):
        raise DataError("give one source of data; only image files may be several")
    source = names[0]
    if files := _idx_files(source, ("test",)):
        dataset = idx.read_test(files, need_targets)
    elif images.is_image(paths[0]) or (paths[0].is_dir() and not _is_name(source)):
        dataset = _in_range(images.read_like(paths, codec.image_shape, need_targets), codec)
    else:
        classes = any(target.kind == "class" for target in codec.targets)
        found = read_file(source, options, classes, partial(roles.header_rule, codec))
        if isinstance(found, Dataset):
            dataset = found
        else:
            dataset = roles.for_codec(found[0], codec, options, need_targets, found[1])
    return _checked(dataset, source, need_targets)


def read_file(
    source: str, options: ReadOptions, classes: bool = True, rule: text.HeaderRule | None = None
) -> Dataset | tuple[Table, list[str]]:
    """A data set if the format gives the columns their roles, else a table and notes on it."""
    ending = suffix(source)
    if _is_name(source):
        return named.read_digits() if source == "digits" else (named.bundled_table(source), [])
    _refuse_unreadable(source)
    if ending == ".npz":
        return read_npz(source, classes)
    if ending in excel.ENDINGS:
        return excel.read_excel(source, options, rule)
    if ending in parquet.ENDINGS:
        return parquet.read_parquet(source), []
    with open_text(source, options.encoding) as stream:
        head = list(islice(stream, text.HEAD_ROWS))
        lines = chain(head, stream)
        if not options.separator and fann.is_fann(head, ending):
            return fann.with_coded_targets(*fann.read_arrays(lines, source_title(source)), classes)
        return text.read_text(lines, source_title(source), options, rule)


def _is_name(source: str) -> bool:
    """A file or folder of the same name comes first."""
    return source in named.BUNDLED and not os.path.exists(source)


def _idx_files(source: str, parts: tuple[str, ...]) -> idx.Files:
    if source in named.DOWNLOADS and not os.path.exists(source):
        return named.fetch(source, parts)
    try:
        return idx.find_files(Path(source)) if os.path.isdir(source) else {}
    except OSError as error:
        raise DataError(f"cannot read {source}: {error.strerror}") from error


def _refuse_unreadable(source: str) -> None:
    path = Path(source)
    if source != "-" and not os.path.exists(source):
        names = ", ".join([*named.BUNDLED, *named.DOWNLOADS])
        raise DataError(f"there is no file or folder {source!r}; give one, or one of {names}")
    if idx.is_idx_name(path) or images.is_image(path):
        raise DataError(f"{source} is one file of a set of images; give the set's folder")
    if suffix(source) in (".xls", ".ods", ".npy", ".json", ".jsonl", ".zip", ".safetensors"):
        raise DataError(
            f"{source} is in a format that is not read; use CSV, .xlsx, Parquet or .npz"
        )


def _without_columns(dataset: Dataset, source: str, options: ReadOptions) -> Dataset:
    """Refuses the options that only a table's columns can honour."""
    table_options = {"target": options.labelled and options.target, "weight": options.weight}
    if dataset.images:
        table_options |= {"ignore": options.ignore, "categorical": options.categorical}
    for option, value in table_options.items():
        if value:
            raise DataError(
                f"{setting(option)} is for tables, and {source_title(source)} is not one; "
                "leave it out"
            )
    return dataset


def _in_range(dataset: Dataset, codec: Codec) -> Dataset:
    """Image files run from 0 to 255, whatever the range of the training pixels was."""
    if codec.pixel_scale == 255:
        return dataset
    pixels = dataset.inputs.values * np.float32(codec.pixel_scale / 255)
    return replace(dataset, inputs=replace(dataset.inputs, values=pixels))


def _checked(dataset: Dataset, source: str, need_targets: bool) -> Dataset:
    if dataset.targets is None:
        if need_targets:
            raise DataError(
                f"{source_title(source)} has no targets; give a table with the target column, "
                "an .npz with y, or images in a subfolder for each class"
            )
    elif need_targets and (blank := int(np.isnan(dataset.targets.values).all(axis=1).sum())):
        if blank == len(dataset):
            raise DataError(
                f"every target in {source_title(source)} is missing; check {setting('target')}"
            )
        dataset.notes.append(
            f"no target in {counted(blank, 'row')}: kept, but not learnt or scored"
        )
    return dataset
