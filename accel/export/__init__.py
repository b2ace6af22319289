"""Models in other formats: C source, ONNX, and drawings for Graphviz."""

from accel.export.writing import export

__all__ = ["export"]
