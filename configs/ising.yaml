# Spins on a 20 x 20 torus learn to align, at temperature 0.8.
steps: 120_000
inertia: 0.5  # if all spins flip at once, the two checkerboard halves order independently
env:
  id: ising
  kwargs: {size: 20, max_cycles: 100}
  games: 1
network: {view_layers: [1], mean_layers: [32], head_layers: [32]}
mean_action: {neighbourhood: graph, rounds: 4}
exploration: {temperature: 0.8, epsilon: 0}
play: {temperature: 0.8}
learner:
  gamma: 0
  learning_rate: {start: 5e-3, end: 0}
  steps_per_update: 200
  refresh_period: 1
# The settings here are tuned to the game's own units.
options: {normalise_observations: false, normalise_returns: false}
