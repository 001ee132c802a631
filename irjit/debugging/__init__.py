"""Finding what went wrong: `jit(check=True)` and `debug_nans`."""
