"""The adapter for a user's `BatchedEnv`, an environment that steps many games in one call.

The arrays that the environment returns are checked as they are read.
"""
