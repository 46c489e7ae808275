# 500 bathers arrive at a random gate, and their bar closes at a random time.
algorithm: omd
steps: 24_000_000
env:
  id: closing_bar
  games: 8
network:
  mean_layers: [32]
  head_layers: [64, 64]
learner:
  gamma: 1
options:
  normalise_observations: false  # they are one-hot
  horizon: 12  # so that a rollout holds whole episodes
  gae_lambda: 0.8
  temperature: 0.5
