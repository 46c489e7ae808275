# Melee and ranged units on each side, by self-play.
steps: 1_500_000
log_steps: 50_000
env:
  id: combined_arms
  kwargs: {map_size: 45, max_cycles: 400, attack_opponent_reward: 1.0, dead_penalty: -1.0}
  time_limit: 100
mean_action: {neighbourhood: radius}
exploration: {temperature: 0.01}
play: {temperature: 0.01, epsilon: 0.005}
replay: {capacity: 200_000}
learner:
  loss: huber
  learning_rate: {start: 1.5e-3, end: 0}
  batch_size: 512
  steps_per_update: 256
  warmup_steps: 10_000
  sync_period: 50
# The settings here are tuned to the game's own units.
options: {normalise_observations: false, normalise_returns: false}
