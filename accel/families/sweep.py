"""A grid of settings to try side by side, and the ranked table of how each did."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from accel.errors import AccelError, unknown
from accel.families.family import sizes
from accel.validation import check_float

SWEPT = ("hidden", "lr", "weight_decay")
MAX_SETTINGS = 10_000


@dataclass(frozen=True)
class Sweep:
    """The values to try of each setting that is swept."""

    values: Mapping[str, tuple[Any, ...]]

    @classmethod
    def of(cls, given: Mapping[str, Sequence[Any]] | None, fixed: Mapping[str, Any]) -> "Sweep":
        """Checked against the options that the user has `fixed`."""
        values = {}
        for name, tried in (given or {}).items():
            if (key := name.replace("-", "_")) not in SWEPT:
                raise unknown("setting to sweep", name, [s.replace("_", "-") for s in SWEPT])
            if fixed.get(key) is not None:
                raise AccelError(f"--{key.replace('_', '-')} is both set and swept; leave one out")
            checked = [
                sizes(v) if key == "hidden" else check_float(name, v, 0, 1e38) for v in tried
            ]
            values[key] = tuple(dict.fromkeys(checked))
        if not 0 < math.prod(map(len, values.values())) <= MAX_SETTINGS:
            raise AccelError(f"a sweep takes from 1 to {MAX_SETTINGS:,} settings")
        return cls(values)

    def __bool__(self) -> bool:
        return bool(self.values)

    def grid(self, *names: str) -> list[dict[str, Any]]:
        """Every combination of those of these settings that are swept."""
        swept = [name for name in names if name in self.values]
        combinations = itertools.product(*(self.values[name] for name in swept))
        return [dict(zip(swept, values, strict=True)) for values in combinations]


def replay_options(settings: Mapping[str, Any]) -> str:
    """The options that give one row of a sweep, in place of --sweep and --members."""
    texts = {
        k: ",".join(map(str, v)) or "0" if isinstance(v, tuple) else v for k, v in settings.items()
    }
    return " ".join(f"--{name.replace('_', '-')} {text}" for name, text in texts.items())


def ranked_row(settings: Mapping[str, Any], score: Mapping[str, Any] | None) -> dict[str, Any]:
    """A row of the table. Settings that diverged have no score, and an infinite loss."""
    shown = {k: v for k, v in (score or {}).items() if k in ("accuracy", "rmse", "squared_error")}
    loss = score["loss"] if score and math.isfinite(score["loss"]) else math.inf
    own = {name: value for name, value in settings.items() if name != "validation"}
    return {"loss": loss, **shown, **own, "options": replay_options(settings)}
