"""Carries batches to a backend's learners, in this process or in a second one."""
