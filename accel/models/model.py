"""A model: a net, the weights of its members, and the coding of the user's data."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from accel.backends.choice import select_device
from accel.backends.cpu import CpuDevice
from accel.backends.device import Device
from accel.backends.memory import Memory
from accel.data import Codec, Dataset, ReadOptions, Rows, read_for
from accel.data.options import DEFAULTS
from accel.errors import AccelError, DataError, choose
from accel.files import PathLike
from accel.graph.net import Net
from accel.layers.layer import shape_text
from accel.models import inference, scores
from accel.models.arrays import rows_of_arrays
from accel.ops.costs import Loss, objectives
from accel.ops.functions import SOFTMAX
from accel.randomness import restart_keys
from accel.validation import check_int

MAX_CONFUSED_CLASSES = 1000


class Model:
    """One or more nets of one design. It predicts their average, and holds no device memory.

    loss: by default "ce" for softmax outputs, else "mse".
    members: how many nets, or the restart number of each. With `seed`, it sets their weights.
    codec: the coding of raw rows. Without one, the model takes and gives the net's own numbers.
    backend: where it runs; a name as for `select_device`, or a device.
    """

    kind: ClassVar[str] = "net"
    """The name under which `accel.models.file` saves the class."""

    def __init__(
        self,
        net: Net,
        loss: Loss | None = None,
        *,
        members: int | Sequence[int] = 1,
        seed: int = 0,
        codec: Codec | None = None,
        weights: np.ndarray | None = None,
        backend: str | Device | None = None,
    ) -> None:
        self.net, self.codec, self.backend = net, codec, backend
        classifies = any(head.activation == SOFTMAX for head in net.heads)
        self.loss: Loss = loss or ("ce" if classifies else "mse")
        objectives(net.heads, self.loss)
        self.seed = check_int("the seed", seed, 0)
        count = len(members) if isinstance(members, Sequence) else check_int("members", members)
        # Counted with room for training, and refused, before any weight is made.
        Memory(CpuDevice()).array(count, net.size * (1 if weights is not None else 4))
        self.restarts = tuple(members if isinstance(members, Sequence) else range(count))
        self.weights = net.starting_weights(self.keys) if weights is None else weights
        """[members, net.size], float32; `net.slots` says what lies where."""
        self.about: dict[str, Any] = {}
        """How it was made, as plain values."""

    @property
    def members(self) -> int:
        return len(self.restarts)

    @property
    def keys(self) -> np.ndarray:
        """Each member's random key."""
        return restart_keys(self.seed, self.restarts)

    @property
    def device(self) -> Device:
        return select_device(self.backend)

    def settings(self) -> dict[str, Any]:
        """A subclass's own constructor arguments, as plain values."""
        return {}

    def __getstate__(self) -> dict[str, Any]:
        # A pickle must open where the backend is missing.
        return vars(self) | {"backend": None}

    def copy(self, members: Sequence[int] | None = None) -> Self:
        """An independent model, of all the members or of those at the given places."""
        places = list(range(self.members) if members is None else members)
        twin = copy.copy(self)
        twin.backend, twin.about = self.backend, copy.deepcopy(self.about)
        twin.weights, twin.restarts = self.weights[places], tuple(self.restarts[p] for p in places)
        return twin

    def save(self, path: PathLike) -> None:
        """Write the model file. An existing file is replaced whole, or not at all."""
        from accel.models.file import save

        save(self, path)

    def parameter(self, name: str) -> np.ndarray:
        """A live view [members, *shape] of a parameter, such as "dense1.weights"."""
        slot = choose("parameter", name, self.net.slots)
        return self.weights[:, slot.span].reshape(self.members, *slot.parameter.shape)

    def set_parameter(self, name: str, values: ArrayLike) -> None:
        """Set a parameter, for each member or for all alike."""
        view, given = self.parameter(name), np.asarray(values)
        if given.shape not in (view.shape, view.shape[1:], ()):
            raise AccelError(
                f"{name} is {shape_text(view.shape[1:])}, not {shape_text(given.shape)}"
            )
        view[...] = given

    def read(
        self, sources: Sequence[PathLike], options: ReadOptions = DEFAULTS, targets: bool = False
    ) -> Any:
        """Read files the way that the training data was read. With `targets`, those are needed."""
        if self.codec is not None:
            return read_for(self.codec, sources, options, targets)
        shape = self.net.input_shape
        codec = Codec.identity(shape, self._class_numbers(), self.net.outputs)
        data = read_for(codec, sources, options, targets)
        return codec.encode(data) if targets else Rows(codec.encode_inputs(data))

    def _class_numbers(self) -> range | None:
        """What stands for the labels of a classifier that has no codec."""
        classifies = [head.activation for head in self.net.heads] == [SOFTMAX]
        return range(self.net.outputs) if classifies else None

    def rows(self, x: Any, y: Any = None, weight: Any = None, lengths: Any = None) -> Rows:
        """Raw data as the net's numbers: arrays, frames, a `Dataset`, or `Rows` as they are."""
        if isinstance(x, Rows):
            return x
        if self.codec is None:
            return rows_of_arrays(self.net, x, y, weight, lengths)
        if isinstance(x, Dataset) or y is not None or weight is not None:
            rows = self.codec.encode(
                x if isinstance(x, Dataset) else Dataset.from_arrays(x, y, weight)
            )
        else:
            rows = Rows(self.codec.encode_inputs(x))
        if self.net.sequence and rows.x.ndim == 4:  # an image is read line by line
            lines = rows.x.transpose(0, 2, 1, 3).reshape(len(rows), rows.x.shape[2], -1)
            return Rows(lines, rows.y, rows.weight)
        return rows

    def plan_rows(self, rows: Rows) -> Rows:
        """`rows` as a plan takes them for training."""
        return rows

    def input_rows(self, x: Any, lengths: Any = None) -> Rows:
        """`rows`, without looking at any targets that came with the data."""
        return self.rows(replace(x, targets=None) if isinstance(x, Dataset) else x, lengths=lengths)

    def member_outputs(self, rows: Rows) -> Iterator[np.ndarray]:
        """Each member's outputs, a batch of rows at a time: [members, rows, ..., outputs]."""
        return inference.member_outputs(self.net, self.weights, rows, self.device)

    def outputs(self, x: Any, lengths: Any = None) -> np.ndarray:
        """The members' mean output, in the net's own numbers: [rows, outputs], or with steps."""
        rows = self.input_rows(x, lengths)
        if not len(rows):
            return np.empty((0, self.net.outputs), np.float32)
        return np.concatenate([batch.mean(axis=0) for batch in self.member_outputs(rows)])

    def predict(self, x: Any, lengths: Any = None) -> np.ndarray:
        """A prediction for each row, in the user's own labels and units."""
        outputs = self.outputs(x, lengths)
        return outputs if self.codec is None else self.codec.decode(outputs)

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        """The outputs of the class targets, made to add up to 1 for each."""
        if self.codec is None:
            return outputs
        runs = [r for t, r in scores.target_runs(self.codec.targets) if t.kind == "class"]
        if not runs:
            raise AccelError("this model predicts numbers, so it has no class probabilities")
        parts = [np.maximum(outputs[:, run], 1e-30) for run in runs]
        return np.hstack([part / part.sum(axis=1, keepdims=True) for part in parts])

    def predict_proba(self, x: Any, lengths: Any = None) -> np.ndarray:
        """[rows, classes], in the order of `codec.targets` and their `classes`."""
        return self.probabilities(self.outputs(x, lengths))

    def spread(self, x: Any, lengths: Any = None) -> np.ndarray:
        """How far the members disagree, shaped as `predict`.

        It is their standard deviation: of a number, in its units; of a class target, in the
        probability of the predicted class.
        """
        parts: list[np.ndarray] = []
        for batch in self.member_outputs(self.input_rows(x, lengths)):
            mean = batch.mean(axis=0)
            deviation = batch.std(axis=0, dtype=np.float64)
            if self.codec is None:
                parts.append(deviation)
            else:
                columns = [
                    deviation[np.arange(len(mean)), run.start + mean[:, run].argmax(axis=1)]
                    * (abs(target.scale) if target.kind == "number" else 1)
                    for target, run in scores.target_runs(self.codec.targets)
                ]
                parts.append(columns[0] if len(columns) == 1 else np.stack(columns, axis=1))
        return np.concatenate(parts)

    def table(self, x: Any, proba: bool = False, spread: bool = False) -> list[tuple[str, Any]]:
        """Named columns with a row for each input row: predictions, then what else is asked."""
        rows = self.input_rows(x)
        outputs = self.outputs(rows)
        codec = self.codec or Codec.identity((1,), self._class_numbers(), self.net.outputs)
        names, several = codec.target_names, len(codec.targets) > 1
        columns = list(zip(names, codec.decode(outputs).reshape(len(rows), -1).T, strict=True))
        if proba:
            labels = [
                f"p({t.name}={label})" if several else f"p({label})"
                for t in codec.targets
                for label in t.classes
            ]
            columns += zip(labels, self.probabilities(outputs).T, strict=True)
        if spread:
            if self.members == 1:
                raise AccelError(
                    "one net has no spread; train with --members, or search with --keep"
                )
            labels = [f"spread({name})" if several else "spread" for name in names]
            columns += zip(labels, self.spread(rows).reshape(len(rows), -1).T, strict=False)
        return columns

    def evaluate(self, x: Any, y: Any = None, lengths: Any = None) -> dict[str, Any]:
        """`rows`, `loss`, and `accuracy` with a `confusion` matrix, or `rmse`."""
        rows = self.rows(x, y, lengths=lengths)
        if rows.y is None:
            raise DataError("there are no targets to score against")
        return self.score_outputs(self.outputs(rows), rows)

    def score_outputs(self, outputs: np.ndarray, rows: Rows) -> dict[str, Any]:
        """`evaluate`, for outputs that are already at hand."""
        assert rows.y is not None
        result = {
            "rows": len(rows),
            "loss": scores.mean_loss(self.net.heads, self.loss, outputs, rows),
        }
        size = self.net.outputs
        codec = self.codec or Codec.identity((1,), self._class_numbers(), size)
        wanted: np.ndarray = rows.y.reshape(outputs.shape)
        if outputs.ndim == 3 and rows.lengths is not None:
            real = np.arange(outputs.shape[1]) < rows.lengths[:, None]
            outputs, wanted = outputs[real], wanted[real]
        outputs, wanted = outputs.reshape(-1, size), wanted.reshape(-1, size)
        more = scores.target_scores(codec.targets, outputs, wanted)
        if [t.kind for t in codec.targets] == ["class"] and size <= MAX_CONFUSED_CLASSES:
            more["classes"] = list(codec.targets[0].classes)
            more["confusion"] = scores.confusion(outputs, wanted).tolist()
        return result | more
