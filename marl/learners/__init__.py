"""Runs gradient updates on batches of experience, in the training process or in a second one."""
