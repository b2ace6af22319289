"""Finding a model's columns and labels in new data."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from accel.data.cells import Label, counted, fold, listing, loose
from accel.data.table import Table
from accel.errors import DataError


def by_name(table: Table, wanted: Sequence[str]) -> Table:
    """`table`, with names that differ from `wanted` only in case or spacing set right."""
    absent = {fold(name): name for name in wanted if name not in table.position}
    exact = set(wanted)
    return table.rename([n if n in exact else absent.pop(fold(n), n) for n in table.names])


def by_position(table: Table, layouts: Sequence[Sequence[str]]) -> Table:
    """`table` under the first list of names that has its width."""
    for names in layouts:
        if len(names) == len(table.names):
            return table.rename(names)
    widths = " or ".join(str(width) for width in sorted({len(names) for names in layouts}))
    raise DataError(
        f"{table.origin or 'the data'} has {counted(len(table.names), 'column')}, but the model "
        f"takes {widths}; give them as in training: {listing(layouts[0])}"
    )


def pick(table: Table, names: Sequence[str]) -> Table:
    """The columns `names`. A missing one is refused."""
    if absent := [repr(name) for name in names if name not in table.position]:
        raise DataError(
            f"{table.origin or 'the data'} has no column {listing(absent)}, which the model "
            f"needs; its columns are {listing(table.names)}"
        )
    return table.select(names)


def places(labels: Iterable[Label], known: Sequence[Label]) -> list[int]:
    """Each label's index in `known`, or -1. Another spelling counts if it fits only one."""
    exact = {label: index for index, label in enumerate(known)}
    alike = defaultdict(list)
    for index, label in enumerate(known):
        alike[loose(label)].append(index)
    near = {key: indices[0] for key, indices in alike.items() if len(indices) == 1}
    return [exact[one] if one in exact else near.get(loose(one), -1) for one in labels]


def indices(table: Table, name: str, known: Sequence[Label]) -> tuple[np.ndarray, str | None]:
    """Each row's index in `known` (-1 if missing or unseen), and a report of any unseen."""
    labels, codes = table.labels(name)
    found = np.array([*places(labels, known), -1])[codes]
    unseen = np.flatnonzero((found < 0) & (codes >= 0))
    if not len(unseen):
        return found, None
    which = listing(repr(labels[code]) for code in np.unique(codes[unseen]))
    return found, (
        f"{table.where(int(unseen[0]), name)}: training never saw {which} "
        f"({counted(len(unseen), 'row')}), only {listing(known)}"
    )


def known_indices(table: Table, name: str, known: Sequence[Label]) -> np.ndarray:
    """As `indices`, but an unseen label is refused."""
    found, unseen = indices(table, name, known)
    if unseen:
        raise DataError(f"{unseen}; correct it, or train with such rows")
    return found
