"""Graphs to LLVM IR: the loop IR, the scalar ops and the host function, shared by both targets."""
