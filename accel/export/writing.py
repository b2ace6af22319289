"""Choosing a format, and writing the file."""

from collections.abc import Callable

import numpy as np

from accel.errors import AccelError, choose, setting
from accel.export.c import c_source
from accel.export.dot import dot_source
from accel.export.onnx_model import onnx_model
from accel.files import PathLike, replacing
from accel.models.model import Model

FORMATS: dict[str, Callable[[Model, str], bytes]] = {
    "c": lambda model, name: c_source(model, name).encode(),
    "dot": lambda model, name: dot_source(model, name).encode(),
    "onnx": lambda model, name: onnx_model(model, name).SerializeToString(),
}


def export(
    model: Model, path: PathLike, format: str, name: str = "model", precision: str = "float64"
) -> None:
    """Write `model` as "c", "dot" or "onnx". `name` names the graph, and starts every name in C.

    precision: "float32" writes C with no `double` in it.
    """
    if not np.isfinite(model.weights).all():
        raise AccelError("some of the model's weights are not finite; train it again")
    model, write = model.for_prediction(), choose("format", format, FORMATS)
    if precision == "float64":
        contents = write(model, name)
    elif format == "c":
        contents = c_source(model, name, precision).encode()
    else:
        raise AccelError(f"{setting('precision')} applies only to {setting('format', 'c')}")
    with replacing(path) as draft:
        draft.write_bytes(contents)
