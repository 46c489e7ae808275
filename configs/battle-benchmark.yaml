# The fixed workload of `make bench`: red learns against a random blue.
steps: 200_000
env:
  id: battle
  kwargs: {map_size: 40, max_cycles: 200}
  games: 1
teams:
  blue: random
network:
  view_layers: [256]
  mean_layers: [64, 32]
  head_layers: [128, 64]
exploration:
  temperature: 0.1
  epsilon: 0.0
learner:
  gamma: 0.95
  target: boltzmann
  learning_rate: 1e-4
  batch_size: 256
  steps_per_update: null  # one update for each environment step
  warmup_steps: 256
# The settings here are tuned to the game's own units.
options: {normalise_observations: false, normalise_returns: false}
