"""The adapter for MAgent2: direct calls to its engine, compact observations, and mirrored teams."""
