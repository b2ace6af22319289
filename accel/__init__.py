"""Small and medium neural networks, one or thousands at once, on a GPU or the CPU."""

import importlib.util
from typing import TYPE_CHECKING, Any

from accel import old_pickles

__version__ = "0.1.0"

old_pickles.install()

if TYPE_CHECKING:
    from accel.api import *  # noqa: F403


def __getattr__(name: str) -> Any:
    """Submodules and the names of `accel.api`, loaded late so that commands start quickly."""
    if importlib.util.find_spec(f"accel.{name}") is not None:
        return importlib.import_module(f"accel.{name}")
    if name == "__all__":
        return importlib.import_module("accel.api").__all__
    if not name.startswith("_"):
        api = importlib.import_module("accel.api")
        if name in api.__all__:
            return getattr(api, name)
    raise AttributeError(f"module 'accel' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*globals(), *importlib.import_module("accel.api").__all__])
