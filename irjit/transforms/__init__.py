"""Graph-to-graph transforms: forward and reverse derivatives, and batching."""
