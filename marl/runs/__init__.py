"""The run folder and what it holds. docs/run-format.md describes the files."""
