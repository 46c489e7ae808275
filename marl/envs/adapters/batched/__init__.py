"""The adapter for a user's BatchedEnv, whose arrays are checked as they are read."""
