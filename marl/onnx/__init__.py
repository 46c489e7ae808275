"""Exports policies as ONNX graphs, built from their weights without torch or TensorFlow."""

from marl.onnx.graph import Graph

__all__ = ["Graph"]
