"""A codec's choices, in words."""

from collections import defaultdict
from collections.abc import Sequence

from accel.data.cells import counted, listing
from accel.data.columns import Column, Target

_MAX_LINES = 16


def describe_columns(columns: Sequence[Column]) -> list[str]:
    """A line for each column, or for each kind when there are many."""
    if len(columns) <= _MAX_LINES:
        return [f"{column.name}: {_reading(column, in_full=True)}" for column in columns]
    groups = defaultdict(list)
    for column in columns:
        groups[_reading(column, in_full=False)].append(column.name)
    return [
        f"{counted(len(names), 'column')} ({listing(names, 4)}): {reading}"
        for reading, names in groups.items()
    ]


def _reading(column: Column, in_full: bool) -> str:
    text = {
        "number": "numbers",
        "word": "words, coded as one number",
        "constant": "constant, so it has no effect",
        "category": "categories",
    }[column.kind]
    if in_full and column.categories:
        text += f" ({listing(column.categories)})"
    return text + (", some missing" if column.indicator else "")


def describe_targets(targets: Sequence[Target], reasons: Sequence[str]) -> list[str]:
    """A line for each target, with the task and the reason for it."""
    lines = []
    for index, target in enumerate(targets[:_MAX_LINES]):
        task = "regress"
        if target.kind == "class":
            task = f"classify into {target.size} classes ({listing(target.classes, 10)})"
        because = f", because {reasons[index]}" if index < len(reasons) else ""
        lines.append(f"target {target.name}: {task}{because}")
    if len(targets) > _MAX_LINES:
        lines.append(f"and {counted(len(targets) - _MAX_LINES, 'more target')}")
    return lines
