"""Raw columns of numbers and words, held as one matrix."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from accel.data.cells import Label, label_number
from accel.errors import DataError


@dataclass(frozen=True, eq=False)
class Table:
    """Columns as they were given, before any choice of kind or scale.

    values: [rows, columns], of any numeric type, NaN where missing. Images are
        [rows, channels, height, width] and have no names.
    named: whether the names are the user's own.
    words: for each column of labels, the labels that its values index.
    whole: the columns whose numbers were given as integers.
    declared: the columns known to be categories, whatever they look like.
    lines: [rows], where each row stands in the file `origin`.
    """

    values: np.ndarray
    names: tuple[str, ...] = ()
    named: bool = False
    words: Mapping[str, tuple[Label, ...]] = field(default_factory=dict)
    whole: frozenset[str] = frozenset()
    declared: frozenset[str] = frozenset()
    origin: str = ""
    lines: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def position(self) -> dict[str, int]:
        """Each column's place, by name."""
        return {name: index for index, name in enumerate(self.names)}

    def take(self, index: np.ndarray | slice) -> "Table":
        """The rows at `index`."""
        lines = None if self.lines is None else self.lines[index]
        return replace(self, values=self.values[index], lines=lines)

    def select(self, names: Sequence[str]) -> "Table":
        """The columns called `names`, in that order."""
        if tuple(names) == self.names:
            return self
        values = self.values[:, [self.position[name] for name in names]]
        words = {name: self.words[name] for name in names if name in self.words}
        return replace(self, values=values, names=tuple(names), words=words)

    def rename(self, names: Sequence[str]) -> "Table":
        """The same columns under other names."""
        new = dict(zip(self.names, names, strict=True))
        return replace(
            self,
            names=tuple(names),
            named=True,
            words={new[name]: labels for name, labels in self.words.items()},
            whole=frozenset(new[name] for name in self.whole if name in new),
            declared=frozenset(new[name] for name in self.declared if name in new),
        )

    def column(self, name: str) -> np.ndarray:
        """[rows]: a column's numbers, or its indices into `words`."""
        return self.values[:, self.position[name]]

    def where(self, row: int, name: str) -> str:
        """A cell's place, for a message."""
        line = f"row {row + 1}" if self.lines is None else f"line {self.lines[row]}"
        return ", ".join(filter(None, [self.origin, line, titled(name)]))

    def labels(self, name: str) -> tuple[list[Label], np.ndarray]:
        """The distinct values of a column, and each row's index into them (-1 where missing)."""
        column = self.column(name)
        present = ~np.isnan(column)
        codes = np.full(len(column), -1)
        distinct, codes[present] = np.unique(column[present], return_inverse=True)
        if name in self.words:
            return [self.words[name][int(index)] for index in distinct], codes
        if name in self.whole:
            return [int(value) for value in distinct], codes
        return distinct.tolist(), codes

    def numbers(self, name: str, remedy: str = "correct it or leave the cell empty") -> np.ndarray:
        """[rows], float64. A word is refused by its place."""
        if name not in self.words:
            return self.column(name).astype(np.float64)
        labels, codes = self.labels(name)
        numbers = [label_number(label) for label in labels]
        strays = [i for i, number in enumerate(numbers) if number is None or np.isinf(number)]
        if strays:
            row = int(np.isin(codes, strays).argmax())
            word = str(labels[codes[row]])[:60]
            raise DataError(f"{self.where(row, name)}: {word!r} is not a number; {remedy}")
        return np.array([*numbers, np.nan], np.float64)[codes]

    def refuse_infinity(self) -> None:
        """Raise for the first infinite cell."""
        if self.values.dtype.kind == "f" and (infinite := np.isinf(self.values)).any():
            row, column = divmod(int(infinite.argmax()), self.values.shape[1])
            raise DataError(
                f"{self.where(row, self.names[column])}: infinity cannot be learnt from; "
                "correct it or leave the cell empty"
            )


def titled(name: str) -> str:
    """A column's name as it reads in a message."""
    return name if name.removeprefix("column ").isdecimal() and " " in name else f"column {name!r}"


def numbered(count: int) -> tuple[str, ...]:
    """Names for columns that have none."""
    return tuple(f"column {number}" for number in range(1, count + 1))


def header_names(cells: Sequence[object], origin: str) -> tuple[str, ...]:
    """Names from a header, which must differ to be matched later."""
    blanks = numbered(len(cells))
    names = tuple(str(cell).strip() or blank for cell, blank in zip(cells, blanks, strict=True))
    for name, count in Counter(names).items():
        if count > 1:
            raise DataError(
                f"{origin or 'the data'} has {count} columns named {name!r}; give each its own name"
            )
    return names
