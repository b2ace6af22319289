"""numpy archives with the arrays `x` and `y`."""

import math
import zipfile
import zlib
from dataclasses import replace
from tokenize import TokenError

import numpy as np

from accel.data.dataset import Dataset
from accel.data.readers.fann import with_coded_targets
from accel.data.readers.streams import open_bytes, read_promised
from accel.data.values import listing
from accel.errors import DataError

_DAMAGE = (zipfile.BadZipFile, zlib.error, ValueError, RuntimeError, SyntaxError, TokenError)


def read_npz(source: str, classes: bool) -> Dataset:
    """With `classes`, a one-hot `y` is one target."""
    with open_bytes(source) as stream:
        try:
            with zipfile.ZipFile(stream) as archive:
                members = {n.removesuffix(".npy").lower(): n for n in archive.namelist()}
                if "x" not in members:
                    raise DataError(
                        f"{source} has no array x, only {listing(members) or 'none'}; "
                        "save it with numpy.savez(file, x=..., y=...)"
                    )
                x = _read_array(archive, members["x"], source)
                y = _read_array(archive, members["y"], source) if "y" in members else None
        except DataError:
            raise
        except _DAMAGE as error:
            raise DataError(
                f"{source} is not a whole .npz file ({error}); save it again"
            ) from error
    if y is not None and y.ndim == 2 and y.shape[1] > 1 and y.dtype.kind in "biuf":
        return with_coded_targets(x, y.astype(np.float64), classes)
    dataset = Dataset.from_arrays(x, y)
    return replace(dataset, inputs=replace(dataset.inputs, origin=source))


def _read_array(archive: zipfile.ZipFile, member: str, source: str) -> np.ndarray:
    """numpy.load would allocate whatever the header asks for."""
    npy = np.lib.format
    with archive.open(member) as stream:
        first_version = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
        shape, fortran, dtype = read_header(stream)
        if dtype.kind not in "biufUS":
            raise DataError(
                f"{source}: {member} holds {dtype} values, and pickles are never loaded; "
                "save real numbers or strings"
            )
        data = read_promised(stream, math.prod(shape) * dtype.itemsize, f"{source} ({member})")
    return np.frombuffer(data, dtype).reshape(shape, order="F" if fortran else "C")
