"""Graph to graph: the optimisations, and the analyses that decide fusion and memory."""
