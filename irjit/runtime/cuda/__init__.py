"""Runs generated code on NVIDIA GPUs."""
