"""The dataflow IR: sizes, types, ops, graphs, their text form and a NumPy evaluator."""

from irjit.ir import elementwise  # noqa: F401  (declares the ops behind `Node`'s operators)
