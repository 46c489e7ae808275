"""Statistics and figures about runs: comparisons, learning curves and rankings."""
