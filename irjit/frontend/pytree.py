"""Nested tuples, lists, dicts and dataclasses, taken apart into leaves and put together again."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Structure:
    """A tree without its leaves. A leaf has no `type`; None is a tree with no leaves."""

    type: Any = None
    keys: tuple[Any, ...] = ()
    children: tuple[Structure, ...] = ()

    @property
    def count(self) -> int:
        return 1 if self.type is None else sum(child.count for child in self.children)

    def unflatten(self, leaves: Iterable[Any]) -> Any:
        return self._build(iter(leaves))

    def _build(self, leaves: Iterator[Any]) -> Any:
        if self.type is None:
            return next(leaves)
        return assemble(self.type, self.keys, [child._build(leaves) for child in self.children])

    def leaves_of(self, tree: Any) -> list[Any]:
        """The parts of `tree` that stand where the leaves do. Dicts may differ in their order."""
        if self.type is None:
            return [tree]
        keys, items = split(tree) or ((), [])
        same_kind = type(tree) is self.type and len(items) == len(self.children)
        if not same_kind or set(keys) != set(self.keys):
            raise TypeError(f"expected a value shaped like {self}, but got {flatten(tree)[1]}")
        if keys != self.keys:
            items = [items[keys.index(key)] for key in self.keys]
        return [leaf for child, item in zip(self.children, items) for leaf in child.leaves_of(item)]

    def __str__(self) -> str:
        return repr(self.unflatten([...] * self.count)).replace("Ellipsis", "*")


LEAF = Structure()


def is_named_tuple(value: Any) -> bool:
    return isinstance(value, tuple) and hasattr(type(value), "_fields")


def split(tree: Any) -> tuple[tuple[Any, ...], list[Any]] | None:
    """The keys and the items of one level, or None for a leaf."""
    kind = type(tree)
    if kind is tuple or kind is list or is_named_tuple(tree):
        return (), list(tree)
    if kind is dict:
        return tuple(tree), list(tree.values())
    if tree is None:
        return (), []
    if hasattr(kind, "split_tree"):  # a traced sparse matrix
        return tree.split_tree()
    if dataclasses.is_dataclass(kind) and not kind.__module__.startswith("irjit."):
        names = tuple(field.name for field in dataclasses.fields(tree))
        return names, [getattr(tree, name) for name in names]
    return None


def assemble(kind: Any, keys: tuple[Any, ...], items: list[Any]) -> Any:
    """The reverse of `split`. No `__init__` runs."""
    if kind is type(None):
        return None
    if kind is list:
        return list(items)
    if kind is dict:
        return dict(zip(keys, items))
    if issubclass(kind, tuple):
        return tuple.__new__(kind, items)
    if hasattr(kind, "assemble_tree"):
        return kind.assemble_tree(keys, items)
    instance = kind.__new__(kind)
    for name, item in zip(keys, items):
        object.__setattr__(instance, name, item)
    return instance


def flatten(tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []

    def visit(part: Any) -> Structure:
        level = None if is_leaf and is_leaf(part) else split(part)
        if level is None:
            leaves.append(part)
            return LEAF
        return Structure(type(part), level[0], tuple(map(visit, level[1])))

    return leaves, visit(tree)


def tree_map(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """Apply `function` to the leaves of trees that have one structure."""
    leaves, structure = flatten(tree)
    return structure.unflatten(map(function, leaves, *map(structure.leaves_of, others)))
