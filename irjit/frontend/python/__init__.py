"""The interpreter of Python source that drives the tracer."""
