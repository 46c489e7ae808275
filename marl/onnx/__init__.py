"""Policies as ONNX graphs, built from their weights with neither framework."""

from marl.onnx.graph import Graph

__all__ = ["Graph"]
