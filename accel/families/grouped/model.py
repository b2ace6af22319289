"""A model that holds a net for each value of a column, and sends each row to its own."""

import copy
import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NoReturn, Self

import numpy as np

from accel.data import Codec, Dataset, Rows
from accel.data.arrays import is_frame
from accel.data.preprocessing.targets import coded_targets
from accel.data.values import Label, listing, match_labels
from accel.errors import AccelError, DataError, setting
from accel.families.grouped.groups import (
    few_warnings,
    numbered,
    row_groups,
    rows_by_group,
    without_column,
)
from accel.families.grouped.scores import (
    MIN_BASELINE_ROWS,
    baseline_outputs,
    group_means,
    target_scores,
    with_baselines,
    worst_first,
)
from accel.graph.serialisation import describe_net, from_json, read_net, to_json
from accel.models import coding
from accel.models.calibration import Calibration
from accel.models.evaluation import Evaluation
from accel.models.file import ModelFile
from accel.models.loading import model_class
from accel.models.model import Model
from accel.models.scores import Metrics, target_runs
from accel.models.table import Columns, probability_names
from accel.ops.losses import ElementwiseLoss, Loss

DESIGN_KEYS = ("kind", "net", "loss", "seed", "restarts", "settings")
"""The metadata that groups with the same net share."""
SCORED_ROWS = 1 << 14
"""In a batch of `score`: few enough that its temporary arrays stay in the cache."""


def _joined(parts: Sequence[np.ndarray], indices: Sequence[np.ndarray]) -> np.ndarray:
    """The groups' results, in the order of the rows."""
    if len({part.shape[1:] for part in parts}) > 1:
        raise AccelError("the groups' nets give this in different sizes; take one group at a time")
    values = np.concatenate(parts)
    joined = np.empty_like(values)
    joined[np.concatenate(indices)] = values
    return joined


class GroupedModel(Model):
    """A net for each value of `column`. `group` gives one of them as an ordinary model.

    The `codec` reads new rows, and has the classes of all the groups. `net` has the outputs for
    those, and no weights. A group's own net has more or fewer inputs and outputs where its coding
    differs.

    nets: each group's model, by its place among the `labels`.
    failures: why the other labels have none.
    scores: by place, the group's `rows`, its score, and what that was measured `on`.
    """

    kind = "grouped"

    def __init__(
        self,
        design: Model,
        column: str,
        nets: Mapping[int, Model],
        failures: Mapping[int, str],
    ) -> None:
        assert design.codec
        vars(self).update(vars(design), _kept=[], _codings=[], about={})
        self.codec: Codec = design.codec
        self.column, self.nets, self.failures = column, dict(sorted(nets.items())), dict(failures)
        self.labels = self.codec.columns[self.codec.input_names.index(column)].categories
        self.scores: dict[int, Metrics] = {}
        self.restarts = (0,) * len(nets)
        widest = max((model.net.size for model in nets.values()), default=0)
        self.weights = np.zeros((len(nets), widest), np.float32)
        """[groups, the size of the largest net]. Each group's model has a view of its row."""
        for row, (place, model) in enumerate(self.nets.items()):
            self.weights[row, : model.net.size] = model.weights[0]
            self.nets[place] = own = copy.copy(model)
            own.weights, own._kept = self.weights[row : row + 1, : model.net.size], []
        self._spare: dict[int, list[Model]] = {}

    @property
    def groups(self) -> list[Label]:
        """The values that have a net."""
        return [self.labels[place] for place in self.nets]

    def _net(self, place: int) -> Model:
        if place not in self.nets:
            why = self.failures.get(place, "the run was interrupted before its turn")
            raise DataError(
                f"{self.column} {self.labels[place]!r} has no net: {why}; leave its rows out"
            )
        return self.nets[place]

    def group(self, label: Label) -> Model:
        """The net for one value, as an ordinary model with its own scaling."""
        (place,) = match_labels([label], self.labels)
        if place < 0:
            raise DataError(f"there is no {self.column} {label!r}, only {listing(self.labels)}")
        model = self._net(place).copy()
        model.backend = self.backend
        return model

    def usual_group(self) -> Model:
        """The model of the first group that has the commonest net."""
        counts = Counter(id(model.net) for model in self.nets.values())
        return max(self.nets.values(), key=lambda model: counts[id(model.net)])

    def describe_columns(self) -> list[str]:
        """How the whole table was understood. A group's own coding may differ."""
        return without_column(self.codec, self.column).describe()

    def ranking(self) -> list[Metrics]:
        """A row for each group, worst first, with its score from training."""
        failed = [{"group": self.labels[p], "failure": why} for p, why in self.failures.items()]
        return failed + worst_first([{"group": self.labels[p]} | s for p, s in self.scores.items()])

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise AccelError(
            f"this model has a net for each {self.column}; take one out with model.group(VALUE), "
            "or with `accel export --group VALUE`"
        )

    rows = member_outputs = for_prediction = parameter = _refuse
    predictor = property(_refuse)

    @contextmanager
    def borrowed(self, place: int) -> Iterator[Model]:
        """A group's model for one block. Groups with the same net take turns in one plan."""
        own = self._net(place)
        spare = self._spare.setdefault(id(own.net), [])
        try:
            model = spare.pop()
        except IndexError:
            model = own.copy()
        model.weights[...] = own.weights
        vars(model).update(vars(own), weights=model.weights, _kept=model._kept)
        model.backend, model.calibration = self.backend, own.calibration
        try:
            yield model
        finally:
            spare.append(model)

    def _dataset(self, x: Any, y: Any = None) -> Dataset:
        x = self.read_if_path(x)
        if isinstance(x, Rows):
            raise DataError(f"each {self.column} has its own scaling, so give raw rows")
        if y is not None:
            x = Dataset.from_arrays(x, y)
        table = self.codec.input_table(x)
        return replace(x, inputs=table) if isinstance(x, Dataset) else Dataset(table)

    def _places(self, rows: Dataset) -> np.ndarray:
        return row_groups(rows.inputs, self.column, self.labels)

    def has_net(self, x: Any) -> np.ndarray:
        """[rows]: False for those whose group was seen in training, but got no net."""
        return np.isin(self._places(self._dataset(x)), list(self.nets))

    def by_group(
        self, x: Any, apply: Callable[[Model, Dataset], Sequence[Any]]
    ) -> list[np.ndarray]:
        """Send each group's rows to its model. `apply` gives arrays with an entry for each row."""
        rows = self._dataset(x)
        indices = rows_by_group(self._places(rows)) or {next(iter(self.nets)): np.arange(0)}
        # Neighbours of like size share a forward pass.
        indices = dict(sorted(indices.items(), key=lambda pair: len(pair[1])))
        inputs = rows.inputs.select([n for n in self.codec.input_names if n != self.column])
        own, parts = numbered(Dataset(inputs)), []
        with few_warnings(len(indices)):
            for place, index in indices.items():
                with self.borrowed(place) as model:
                    parts.append(apply(model, own.take(index)))
        return [_joined(same, list(indices.values())) for same in zip(*parts, strict=True)]

    def _routed(self, method: str, x: Any) -> np.ndarray:
        return self.by_group(x, lambda model, rows: [getattr(model, method)(rows)])[0]

    def in_shared_coding(self, codec: Codec, outputs: np.ndarray) -> np.ndarray:
        """A group's outputs in float64, as `codec` has them. A class that it lacks gets 0."""
        result = np.zeros((len(outputs), self.codec.outputs))
        pairs = zip(target_runs(self.codec.targets), target_runs(codec.targets), strict=True)
        for (shared, run), (own, own_run) in pairs:
            if shared.classes:
                places = [run.start + shared.classes.index(label) for label in own.classes]
                result[:, places] = outputs[:, own_run]
            else:
                numbers = own.predicted(outputs[:, own_run.start])
                result[:, run.start] = (numbers - shared.offset) / shared.scale
        return result

    def _shared_outputs(self, model: Model, rows: Dataset | Rows) -> np.ndarray:
        assert model.codec
        return self.in_shared_coding(model.codec, model.outputs(rows))

    def outputs(self, x: Any, lengths: Any = None) -> np.ndarray:
        return self.by_group(x, lambda model, rows: [self._shared_outputs(model, rows)])[0]

    def predict(self, x: Any, lengths: Any = None) -> Any:
        return self._routed("predict", x)

    def gradient(self, x: Any, lengths: Any = None) -> Any:
        slopes = self._routed("gradient", x)
        return np.insert(slopes, self.codec.input_names.index(self.column), np.nan, axis=2)

    def spread(self, x: Any, lengths: Any = None) -> Any:
        raise AccelError(f"each {self.column} has one net, so there is no spread")

    def _check_intervals(self, model: Model, rows: Dataset) -> None:
        if model.calibration is None and any(t.kind == "number" for t in self.codec.targets):
            raise AccelError(
                f"the net for {self.column} {model.about.get('group')!r} has no errors on held-out "
                f"rows, which intervals need; train with {setting('validation')} and enough rows"
            )

    def predict_interval(self, x: Any, level: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        def ends(model: Model, rows: Dataset) -> Sequence[np.ndarray]:
            self._check_intervals(model, rows)
            return model.predict_interval(rows, level)

        low, high = self.by_group(x, ends)
        return low, high

    def table(
        self, x: Any, proba: bool = False, spread: bool = False, interval: float | None = None
    ) -> Columns:
        if spread:
            self.spread(x)
        names: list[str] = []

        def columns(model: Model, rows: Dataset) -> list[np.ndarray]:
            if interval is not None:
                self._check_intervals(model, rows)
            table = model.table(rows, proba and self.reconstructs, False, interval)
            if proba:
                shares = coding.probabilities(self.codec, self._shared_outputs(model, rows))
                place = len(self.codec.targets)
                table[place:place] = zip(probability_names(self.codec), shares.T, strict=True)
            names[:] = [name for name, _ in table]
            return [values for _, values in table]

        values = self.by_group(x, columns)
        return list(zip(names, values, strict=True))

    def compile(self) -> Callable[..., np.ndarray]:
        return CompiledGroups(self.copy())

    def _group_table(self, scores: Mapping[str, np.ndarray], places: np.ndarray) -> dict[int, Any]:
        counts, lists = np.bincount(places), {name: s.tolist() for name, s in scores.items()}
        return {
            place: {"rows": int(counts[place])}
            | {name: values[place] for name, values in lists.items() if values[place] >= 0}
            for place in np.flatnonzero(counts).tolist()
        }

    def measured(self, model: Model, rows: Dataset | Rows) -> np.ndarray:
        """[rows, ...]: what `score` needs to know of a group's rows."""
        return self._shared_outputs(model, rows)

    def score(
        self, rows: Dataset, places: np.ndarray, measured: np.ndarray
    ) -> tuple[Metrics, dict[int, Metrics]]:
        """That of all the rows, whose loss is on the whole table's scale, and each group's."""
        if rows.targets is None:
            raise DataError("there are no targets to score against")
        codec = self.codec
        table = codec.typed_targets(codec.target_table(rows.targets))
        y, truth = coded_targets(rows, table, codec.targets)
        wanted = Rows(y[:, :0], y, rows.weight, truth=truth)

        def score_of(outputs: np.ndarray) -> Metrics:
            evaluation = Evaluation(self.net.heads, self.loss, list(target_runs(codec.targets)))
            for start in range(0, len(wanted), SCORED_ROWS):
                batch = slice(start, start + SCORED_ROWS)
                evaluation.add(outputs[batch], wanted.targets_at(batch))
            return evaluation.score()

        has_baseline = len(rows) >= MIN_BASELINE_ROWS * np.count_nonzero(np.bincount(places))
        baseline = score_of(baseline_outputs(wanted, places)) if has_baseline else {}
        scores = target_scores(codec.targets, measured, wanted, places, len(self.labels))
        return with_baselines(score_of(measured), baseline), self._group_table(scores, places)

    def evaluate(self, x: Any, y: Any = None, lengths: Any = None) -> Metrics:
        """The scores of all the rows together, and in `groups` each group's, worst first."""
        if y is None:
            x = self.read_if_path(x, targets=True)
            x = self.read([x], targets=True) if is_frame(x) else x
        rows = self._dataset(x, y)
        (measured,) = self.by_group(rows, lambda model, own: [self.measured(model, own)])
        score, each = self.score(rows, self._places(rows), measured)
        groups = worst_first([{"group": self.labels[p]} | own for p, own in each.items()])
        return score | {"groups": groups}

    def __repr__(self) -> str:
        title = f"{type(self).__name__} of {self.members:,} nets, one for each {self.column}"
        return "\n".join([title, repr(self.usual_group())]) if self.nets else title

    def copy(self, members: Sequence[int] | None = None) -> Self:
        if members is not None:
            self._refuse()
        twin = type(self)(self, self.column, self.nets, self.failures)
        twin.about, twin.scores = copy.deepcopy(self.about), dict(self.scores)
        return twin

    def to_file(self) -> ModelFile:
        designs: dict[str, int] = {}
        known: dict[tuple[int, int], int] = {}
        groups = []
        for place, model in self.nets.items():
            assert model.codec
            if (key := (id(model.net), id(model.loss))) not in known:
                described = model.to_file().metadata
                text = json.dumps({name: described[name] for name in DESIGN_KEYS})
                known[key] = designs.setdefault(text, len(designs))
            calibration = model.calibration and model.calibration.to_json()
            groups.append(
                {"place": place, "design": known[key], "codec": model.codec.to_json()}
                | {"about": model.about, "calibration": calibration}
                | {"score": self.scores.get(place, {})}
            )
        metadata = {
            "kind": self.kind,
            "net": describe_net(self.net),
            "loss": to_json(self.loss),
            "seed": self.seed,
            "codec": self.codec.to_json(),
            "settings": {"column": self.column},
            "about": self.about,
            "designs": [json.loads(text) for text in designs],
            "groups": groups,
            "failures": [list(pair) for pair in self.failures.items()],
        }
        return ModelFile(metadata, {"weights": self.weights})

    @classmethod
    def from_file(cls, file: ModelFile) -> Self:
        metadata, weights = file.metadata, file.arrays["weights"]
        if weights.dtype != np.float32 or weights.ndim != 2:
            raise AccelError("the array of weights is not a table of float32")

        def untrained(described: Mapping[str, Any], kind: type[Model], **more: Any) -> Model:
            loss: Loss = from_json(described["loss"], ElementwiseLoss)
            more |= {"seed": described["seed"], "weights": np.empty((1, 0), np.float32)}
            return kind(read_net(described["net"]), loss, **more)

        designs = [
            untrained(d, model_class(d["kind"]), **d["settings"]) for d in metadata["designs"]
        ]
        nets = {}
        for row, group in zip(weights, metadata["groups"], strict=True):
            nets[group["place"]] = model = copy.copy(designs[group["design"]])
            model.codec, model.about = Codec.from_json(group["codec"]), dict(group["about"])
            if len(row) < model.net.size or model.codec.input_shape != model.net.input_shape:
                raise AccelError("a group's weights or inputs do not fit its net")
            model.weights, model._codings = row[None, : model.net.size], []
            if group["calibration"] is not None:
                model.calibration = Calibration.from_json(group["calibration"])
                model.calibration.check(model.scored_targets(), model.codec)
        design = untrained(metadata, Model)
        design.codec = Codec.from_json(metadata["codec"])
        whole = cls(design, metadata["settings"]["column"], nets, dict(metadata["failures"]))
        if not {*nets, *whole.failures} <= {*range(len(whole.labels))}:
            raise AccelError("a group has no label")
        whole.about = dict(metadata["about"])
        whole.scores = {group["place"]: dict(group["score"]) for group in metadata["groups"]}
        return whole


class GroupedAutoencoder(GroupedModel):
    """An autoencoder for each value of `column`, with the methods that take raw rows."""

    kind = "grouped autoencoder"
    reconstructs = True

    def outputs(self, x: Any, lengths: Any = None) -> np.ndarray:
        return self._routed("outputs", x)

    def encode(self, x: Any) -> np.ndarray:
        """[rows, code_size]. Each group's codes mean something of their own."""
        return self._routed("encode", x)

    def reconstruct(self, x: Any) -> np.ndarray:
        """The rows after encoding and decoding, in the user's units, without `column`."""
        return self._routed("reconstruct", x)

    def errors(self, x: Any) -> np.ndarray:
        """[rows]: each one's squared error, on its group's scale. Outliers' are large."""
        return self._routed("errors", x)

    def outlier_errors(self, x: Any) -> np.ndarray:
        """[rows]: `errors`, and 100 more for each category that its group never saw."""
        return self._routed("outlier_errors", x)

    def measured(self, model: Any, rows: Dataset | Rows) -> np.ndarray:
        return model.errors(rows)

    def score(
        self, rows: Dataset, places: np.ndarray, measured: np.ndarray
    ) -> tuple[Metrics, dict[int, Metrics]]:
        """The loss is half the squared error, whatever the nets were trained on."""
        weight = np.ones(len(rows)) if rows.weight is None else rows.weight
        error = float(np.average(measured, weights=weight))
        each = {"squared_error": group_means(measured, weight, places, len(self.labels))}
        score = {"rows": len(rows), "loss": error / 2, "squared_error": error}
        return score, self._group_table(each, places)


class CompiledGroups:
    """What `GroupedModel.compile` gives. A dict of one row goes straight to its group's net."""

    def __init__(self, model: GroupedModel) -> None:
        self._model = model
        self._places = {model.labels[place]: place for place in model.nets}

    def __call__(self, x: Any, lengths: Any = None) -> Any:
        label = x.get(self._model.column) if isinstance(x, dict) else None
        if not isinstance(label, str | int | float) or label not in self._places:
            return self._model.predict(x)
        with self._model.borrowed(self._places[label]) as model:
            return model.predict(x)
