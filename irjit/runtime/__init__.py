"""Loads generated code and calls it: the native entry, memory, threads and the disk cache."""
