"""The base of all operations, and the fusing of neighbours."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

from accel.backends.launch import KernelShape, Launch


class Op(ABC):
    """Work on arrays that were allocated up front."""

    @abstractmethod
    def run(self) -> None:
        """The numpy form: the `cpu` backend, and in float64 the measure of the kernels."""

    @abstractmethod
    def launches(self, shape: KernelShape) -> list[Launch]:
        """The kernels that do the same on a device of this shape."""

    def joined(self, following: "Op") -> "Op | None":
        """One operation that does this and then `following` in one pass, if there is one."""
        return None


def fuse(operations: Iterable[Op]) -> list[Op]:
    """The same work, with neighbours joined where they can be."""
    fused: list[Op] = []
    for operation in operations:
        both = fused[-1].joined(operation) if fused else None
        if both is None:
            fused.append(operation)
        else:
            fused[-1] = both
    return fused
