"""Following a module's operators, as `torch.export` traces them. Importing this needs PyTorch."""

import operator
from typing import Any

import numpy as np
import torch
from torch import fx

from accel.errors import AccelError
from accel.graph.net import INPUT, Net
from accel.layers import Activation
from accel.pytorch.builder import Builder, Unsupported, Value
from accel.pytorch.operators import RULES


def _operator_name(node: fx.Node) -> str:
    """Without its overload, and the same for the form that works in place."""
    return getattr(node.target, "__name__", str(node.target)).partition(".")[0].removesuffix("_")


def _leaves(values: Any) -> list[Any]:
    if isinstance(values, list | tuple):
        return [leaf for value in values for leaf in _leaves(value)]
    return [values]


class _Translator(fx.Interpreter):
    """Operators on constants are run. Those on the input add layers, and give a `Value`."""

    def __init__(self, traced: fx.GraphModule, builder: Builder) -> None:
        super().__init__(traced)
        self.extra_traceback, self._builder = False, builder

    def run_node(self, node: fx.Node) -> Any:
        if node.op in ("get_attr", "placeholder"):
            return super().run_node(node)
        arguments, options = self.fetch_args_kwargs_from_env(node)
        given, name = _leaves([arguments, [*options.values()]]), _operator_name(node)
        if node.op == "output":
            return given
        if node.target is operator.getitem or not any(
            isinstance(v, Value | Unsupported) for v in given
        ):
            return super().run_node(node)
        if node.op == "call_module" or name.startswith("_assert"):  # checks of the input's shape
            return None
        path, kind = [("", ""), *node.meta.get("nn_module_stack", {}).values()][-1]
        is_layer = kind.startswith("torch.nn.")
        self._builder.title = path if is_layer and path else name
        self._builder.shape = tuple(_leaves(node.meta["val"])[0].shape)
        try:
            if unusable := [value for value in given if isinstance(value, Unsupported)]:
                raise unusable[0]
            if name not in RULES:
                raise Unsupported
            return RULES[name](self._builder, *arguments, **options)
        except (Unsupported, AccelError, AttributeError, TypeError) as error:
            use = error if isinstance(error, Unsupported | AccelError) else "with these arguments"
            where = f"{kind.rpartition('.')[2]} {path!r}".removesuffix(" ''")
            raise AccelError(
                f"accel has no layer for `{name}` {use}".strip() + f", in {where}"
            ) from None


def trace(module: torch.nn.Module, example: torch.Tensor) -> tuple[Net, dict[str, np.ndarray]]:
    """The net, and its parameters by name."""
    try:
        traced: Any = torch.export.export(module, (example,), strict=False).module()
    except Exception as error:  # the module's own code runs here
        shape, reason = tuple(example.shape[1:]), str(error).strip().partition("\n")[0]
        raise AccelError(f"PyTorch cannot trace the module on rows of {shape}: {reason}") from error
    sequence = any(_operator_name(node) in ("lstm", "gru") for node in traced.graph.nodes)
    builder = Builder(tuple(example.shape[1 + sequence :]) or (1,), sequence)
    outputs = _Translator(traced, builder).run(builder.input, enable_io_processing=False)
    if len(outputs) != 1 or not isinstance(output := outputs[0], Value) or output.steps_axis == 0:
        raise AccelError("the module must give one tensor, with the rows on its first axis")
    if output.name == INPUT:
        builder.title = "identity"
        output = builder.add(Activation("linear"), output)
    return builder.net(output), builder.parameters
