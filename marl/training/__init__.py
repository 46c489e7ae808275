"""The Trainer, the training loop, and the code that builds and records a run."""
