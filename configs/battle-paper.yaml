# The network and settings of the authors' battle code. Days on a CPU, so set --steps.
steps: 50_000_000
log_steps: 50_000
threads: 2
env:
  id: battle
  kwargs: {map_size: 40, max_cycles: 400, minimap_mode: true, extra_features: true}
  games: 1
network:
  encoder: conv
  conv_channels: [32, 32]
  view_layers: [256]
  feature_layers: [32]
  mean_layers: [64, 32]
  head_layers: [128, 64]
exploration:
  strategy: epsilon_greedy
  temperature: 0.02
  epsilon: {start: 1.0, end: 0.1, fraction: 0.8}
replay:
  capacity: 80_000
learner:
  gamma: 0.95
  target: greedy
  learning_rate: 1e-4
  batch_size: 64
  sync_period: 1
  sync_tau: 0.005
  max_grad_norm: null
# The settings here are tuned to the game's own units.
options: {normalise_observations: false, normalise_returns: false}
