"""Python and NumPy -> graph."""
