# 1,000 agents learn to make their numbers add up to about 445.
algorithm: mfac
steps: 2_000_000
log_steps: 50_000
env:
  id: squeeze
  kwargs: {agents: 1000, max_cycles: 10}
  games: 1
network: {view_layers: [1], mean_layers: [16], head_layers: [32]}
exploration:
  temperature: {start: 0.01, end: 0.002, fraction: 0.6}
  epsilon: 0
  # Random play earns nothing here, so the crowd has to explore as one.
  herding: {start: 3, end: 0.02, fraction: 0.5}
play: {temperature: 0.002}
replay: {capacity: 100_000}
learner:
  gamma: 0
  reward_scale: 0.0025
  learning_rate: {start: 8e-3, end: 0}
  batch_size: 512
  steps_per_update: null
  refresh_period: 1
