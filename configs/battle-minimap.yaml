# Battle with the minimap and the extra features.
steps: 1_500_000
log_steps: 50_000
env:
  id: battle
  kwargs:
    map_size: 40
    max_cycles: 400
    minimap_mode: true
    extra_features: true
    attack_opponent_reward: 1.0
    dead_penalty: -1.0
  games: 8
  time_limit: 80
exploration:
  temperature: 0.01
  epsilon: {start: 1.0, end: 0.02, steps: 200_000}
play: {temperature: 0.01, epsilon: 0.005}
replay: {capacity: 150_000}  # a view takes 6 kB here
learner:
  loss: huber
  learning_rate: {start: 1e-3, end: 0}
  batch_size: 256
  steps_per_update: 256
  warmup_steps: 10_000
  sync_period: 50
# The settings here are tuned to the game's own units.
options: {normalise_observations: false, normalise_returns: false}
