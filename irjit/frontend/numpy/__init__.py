"""Lowerings of NumPy, SciPy and Python's numeric functions to the primitives, by topic."""

import importlib
import pkgutil


def load() -> None:
    """Fill the lowering table from every module here."""
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
