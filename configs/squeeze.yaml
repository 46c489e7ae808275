# 1,000 agents learn to make their numbers add up to about 445.
steps: 2_000_000
log_steps: 50_000
inertia: 0.99
env:
  id: squeeze
  kwargs: {agents: 1000}
  games: 1
network: {view_layers: [1], mean_layers: [32], head_layers: [32]}
mean_action: {rounds: 1}
exploration:
  temperature: 0.002
  epsilon: {start: 1, end: 0, fraction: 0.5}
  herding: 0.7
play: {temperature: 0.002}
replay: {capacity: 1_000_000}
learner:
  gamma: 0
  reward_scale: 0.0025
  learning_rate: {start: 5e-3, end: 0}
  batch_size: 512
  steps_per_update: 500
