# 50 bathers spread out round a bar that drifts unseen.
steps: 60_000
env:
  id: beach_bar
  games: 4
teams:
  regular: random  # their action masks leave them one legal action
network: {view_layers: [1], head_layers: [64]}
mean_action: {all_teams: true}
exploration: {temperature: {start: 1.5, end: 0.15, fraction: 0.5}, epsilon: 0}
play: {temperature: 0.15}  # the equilibrium is a mixed strategy
replay: {capacity: 20_000}
learner:
  gamma: 0
  learning_rate: {start: 5e-3, end: 0}
  batch_size: 256
  steps_per_update: 100
# The settings here are tuned to the game's own units.
options: {normalise_observations: false, normalise_returns: false}
