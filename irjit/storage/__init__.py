"""Saving a trace to a file, and loading it as a function."""
