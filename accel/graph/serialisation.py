"""Nets as plain values, for model files and TOML."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any

from accel.errors import AccelError, choose
from accel.files import PathLike
from accel.graph.net import Net, Node
from accel.layers.layer import KINDS, Layer
from accel.ops.costs import Cost
from accel.ops.formula import Formula
from accel.ops.functions import Function

MAX_TOML_BYTES = 1 << 20
_WIRING = ("type", "name", "inputs", "rate")


def plain(value: object) -> Any:
    """A setting as JSON can hold it. A user's function or cost becomes its formulas."""
    if isinstance(value, Function | Cost):
        return {"name": value.name, "value": value.value.text, "slope": value.slope.text}
    return [plain(item) for item in value] if isinstance(value, tuple | list) else value


def restored(value: Any, kind: type[Function] | type[Cost] = Function) -> Any:
    """The inverse of `plain`."""
    if isinstance(value, Mapping):
        if value.keys() != {"name", "value", "slope"}:
            raise AccelError("a function of your own needs a name, a value and a slope")
        return kind(str(value["name"]), Formula(str(value["value"])), Formula(str(value["slope"])))
    return tuple(restored(item, kind) for item in value) if isinstance(value, list) else value


def describe_net(net: Net) -> dict[str, Any]:
    """Everything about a net but its weights."""
    layers = [
        {"type": n.layer.kind, "name": n.name, "inputs": list(n.inputs), "rate": n.rate}
        | {field.name: plain(getattr(n.layer, field.name)) for field in fields(n.layer)}
        for n in net.nodes.values()
    ]
    shape = list(net.input_shape)
    return {"input": shape, "sequence": net.sequence, "output": net.output, "layers": layers}


def _layer(kind: type[Layer], settings: Mapping[str, Any]) -> Layer:
    known = {field.name: field.default is MISSING for field in fields(kind)}
    if stray := [name for name in settings if name not in known]:
        raise AccelError(f"it has no setting {stray[0]!r}; it takes {', '.join(known) or 'none'}")
    if missing := [name for name, needed in known.items() if needed and name not in settings]:
        raise AccelError(f"it needs {missing[0]!r}")
    return kind(**{name: restored(value) for name, value in settings.items()})


def _node(number: int, entry: Any) -> Node:
    try:
        if not isinstance(entry, Mapping):
            raise AccelError("it must be a table of settings")
        kind = choose("type", str(entry.get("type")).lower(), KINDS)
        layer = _layer(kind, {key: value for key, value in entry.items() if key not in _WIRING})
        inputs = entry.get("inputs", ())
        if not isinstance(inputs, str | list | tuple):
            raise AccelError("its inputs must be a list of names")
        return Node(entry.get("name", ""), layer, inputs, entry.get("rate", 1.0))
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise AccelError(f"layer {number}: {error}") from None


def read_net(described: Any, input_shape: Sequence[int] | None = None) -> Net:
    """The inverse of `describe_net`. `input_shape` serves where the description has none."""
    if not isinstance(described, Mapping) or not isinstance(described.get("layers"), list):
        raise AccelError("a net needs a list of layers, each under [[layers]]")
    if stray := set(described) - {"input", "sequence", "output", "layers"}:
        raise AccelError(f"a net has input, sequence, output and layers, not {min(stray)!r}")
    output, sequence = described.get("output"), described.get("sequence", False)
    if not isinstance(output, str | None) or not isinstance(sequence, bool):
        raise AccelError("a net's output must be a name, and its sequence true or false")
    nodes = [_node(number, entry) for number, entry in enumerate(described["layers"], 1)]
    return Net(described.get("input", input_shape), nodes, sequence=sequence, output=output)


def read_toml(path: PathLike) -> dict[str, Any]:
    """The tables of a TOML file."""
    try:
        if Path(path).stat().st_size > MAX_TOML_BYTES:
            raise AccelError(f"it is over the limit of {MAX_TOML_BYTES:,} bytes")
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        reason = getattr(error, "strerror", None) or error
        raise AccelError(f"cannot read {path} as TOML: {reason}") from None
