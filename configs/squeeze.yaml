# 1,000 agents learn to make their numbers add up to about 445.
algorithm: mfac
steps: 1_000_000
log_steps: 50_000
env:
  id: squeeze
  kwargs: {agents: 1000, max_cycles: 10}
  games: 1
network: {view_layers: [1], mean_layers: [16], head_layers: [32]}
exploration: {temperature: 0.01, epsilon: 0}
play: {temperature: 0.01}
replay: {capacity: 20_000}
learner:
  gamma: 0
  rank_rewards: true  # random play earns about 1e-179, which has no slope but does have an order
  learning_rate: {start: 3e-3, end: 0}
  batch_size: 1024
  steps_per_update: null
  refresh_period: 1
