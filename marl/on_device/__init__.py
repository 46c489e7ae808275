"""Optional PyTorch code that keeps the replay buffer, mean action and action sampling on a GPU."""
