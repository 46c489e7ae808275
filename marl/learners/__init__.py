"""Getting batches to a backend's learners, in this process or beside it."""
