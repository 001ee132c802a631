"""Graphs as bytes, and back."""
