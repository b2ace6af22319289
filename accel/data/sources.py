"""Reading a source of data: choosing its reader, and giving its columns their roles."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from accel.data.arrays import frame_table, is_frame
from accel.data.dataset import Dataset
from accel.data.options import DEFAULTS, ReadOptions
from accel.data.preprocessing import new_data, roles
from accel.data.preprocessing.codec import Codec
from accel.data.preprocessing.pixels import rescale_files
from accel.data.readers import excel, fann, idx, images, named, parquet, text
from accel.data.readers.npz import read_npz
from accel.data.readers.streams import TextSource, source_title, suffix
from accel.data.table import Table
from accel.data.values import counted
from accel.errors import DataError, setting
from accel.files import PathLike

if TYPE_CHECKING:
    from pandas import DataFrame

Source: TypeAlias = "PathLike | DataFrame"
_FRAME = "the data frame"


def read(source: Source, options: ReadOptions = DEFAULTS) -> Dataset:
    """Training data from a file, a folder, a data set's name, a data frame, or `-` for stdin."""
    if is_frame(source):
        name, dataset = _FRAME, _read_frame(source, options)
    else:
        name = os.fspath(source)
        dataset = _read_path(name, options)
    return _checked(dataset.with_task(options.task), name, options.labelled)


def read_for(
    codec: Codec,
    sources: Sequence[Source],
    options: ReadOptions = DEFAULTS,
    need_targets: bool = False,
) -> Dataset:
    """Data to score or to predict from, read the way that the model was trained."""
    need_targets = need_targets and bool(codec.targets)
    names = [_FRAME if is_frame(source) else os.fspath(source) for source in sources]
    if not names or (len(names) > 1 and not all(images.is_image(Path(name)) for name in names)):
        raise DataError("give one source of data; only image files may be several")
    if is_frame(sources[0]):
        dataset = _read_frame_for(codec, sources[0], options, need_targets)
    else:
        dataset = _read_paths_for(codec, names, options, need_targets)
    return _checked(dataset, names[0], need_targets)


def read_more(codec: Codec, source: Source, options: ReadOptions = DEFAULTS) -> Dataset:
    """Training data for a model that has a codec. Its targets may be other ones."""
    if not codec.image_shape:
        if not (options.target and options.labelled):
            return read_for(codec, [source], options, options.labelled).with_task(options.task)
        if source == "-" or {*options.target} <= {*codec.target_names}:  # type: ignore[misc]
            return read_for(codec, [source], options, True).with_task(options.task)
        inputs = read_for(replace(codec, targets=()), [source], options).inputs
        return replace(read(source, options), inputs=inputs)
    if not is_frame(source) and os.path.isdir(source) and not idx.find_files(Path(source)):
        dataset = images.read_training(Path(source), options.labelled, codec.image_shape)
        return _in_range(dataset, codec)
    return read(source, options)


def _read_path(source: str, options: ReadOptions) -> Dataset:
    if files := _idx_files(source, ("train", "test")):
        found: Dataset | tuple[Table, list[str]] = idx.read_training(files, options.labelled)
    elif os.path.isdir(source):
        found = images.read_training(Path(source), options.labelled, size=options.image_size)
    else:
        found = read_file(source, options, classes=options.task != "regress")
    if isinstance(found, Dataset):
        return _without_columns(found, source, options)
    table, notes = found
    return roles.for_training(table, options, notes)


def _read_paths_for(
    codec: Codec, sources: list[str], options: ReadOptions, need_targets: bool
) -> Dataset:
    paths = [Path(source) for source in sources]
    if files := _idx_files(sources[0], ("test",)):
        return idx.read_test(files, need_targets)
    if images.is_image(paths[0]) or paths[0].is_dir():
        return _in_range(images.read_like(paths, codec.image_shape, need_targets), codec)
    classes = any(target.kind == "class" for target in codec.targets)
    found = read_file(sources[0], options, classes, partial(new_data.header_rule, codec))
    if isinstance(found, Dataset):
        return found
    table, notes = found
    return new_data.for_codec(table, codec, options, need_targets, notes)


def _read_frame(frame: "DataFrame", options: ReadOptions) -> Dataset:
    header = _frame_header(frame)
    targets, _, _ = roles.choose_roles(header, options)
    return roles.for_training(_frame_table(frame, header, targets), options, [])


def _read_frame_for(
    codec: Codec, frame: "DataFrame", options: ReadOptions, need_targets: bool
) -> Dataset:
    header = _frame_header(frame)
    if not codec.image_shape:
        header = codec.name_columns(header, with_targets=True)
    table = _frame_table(frame, header, codec.target_names)
    return new_data.for_codec(table, codec, options, need_targets, [])


def _frame_header(frame: "DataFrame") -> Table:
    """The frame's columns without its rows, which is enough to find the targets."""
    if 0 in frame.shape:
        raise DataError(f"{_FRAME} has the shape {frame.shape}; it needs rows and columns")
    return replace(frame_table(frame.head(0)), origin=_FRAME)


def _frame_table(frame: "DataFrame", header: Table, targets: Sequence[str]) -> Table:
    """Targets keep their type, as in `Dataset.from_arrays`: the string "1" stays a string."""
    verbatim = {index for index, name in enumerate(header.names) if name in targets}
    return replace(frame_table(frame, verbatim), origin=_FRAME)


def read_file(
    source: str, options: ReadOptions, classes: bool = True, rule: text.HeaderRule | None = None
) -> Dataset | tuple[Table, list[str]]:
    """A data set if the format gives the columns their roles, else a table and notes on it."""
    ending = suffix(source)
    if _is_bundled(source):
        return named.read_digits() if source == "digits" else (named.bundled_table(source), [])
    _refuse_unreadable(source)
    if ending == ".npz":
        return read_npz(source, classes)
    if ending in excel.ENDINGS:
        return excel.read_excel(source, options, rule)
    if ending in parquet.ENDINGS:
        return parquet.read_parquet(source), []
    file = TextSource(source, options.encoding)
    head = text.head_lines(file)
    if options.separator or not fann.is_fann(head, ending):
        return text.read_text(file, head, options, rule)
    with file.text() as lines:
        return fann.with_coded_targets(*fann.read_arrays(lines, file.title), classes)


def _is_bundled(source: str) -> bool:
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
    """Image files in the range of the training pixels."""
    pixels = rescale_files(
        dataset.inputs.values, dataset.pixel_depth, codec.pixel_scale, codec.pixel_depth
    )
    test = dataset.test and _in_range(dataset.test, codec)
    return replace(dataset, inputs=replace(dataset.inputs, values=pixels), test=test)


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
