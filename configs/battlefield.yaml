# 12 v 12 among walls, against the scripted rush.
steps: 10_000_000
log_steps: 100_000
env:
  id: battlefield
  # A hit pays as much as MAgent's 5 for a kill, or agents wait for the last blow.
  kwargs:
    map_size: 80
    max_cycles: 400
    attack_opponent_reward: 5.0
    attack_penalty: -0.5
    dead_penalty: -1.5
  games: 24
  time_limit: 130
self_play:
  rivals: [rush]  # rush seeks a fight, whereas in self-play so few agents seldom meet
  rival_games: 24
exploration:
  temperature: 0.01
  epsilon: {start: 1.0, end: 0.02, steps: 300_000}
play: {temperature: 0.01, epsilon: 0.005}
replay: {capacity: 1_000_000}
learner:
  gamma: 0.98  # with the default, some seeds lose half their games
  reward_scale: 0.2
  loss: huber
  learning_rate: {start: 1.5e-3, end: 0}
  batch_size: 1024
  steps_per_update: 512
  warmup_steps: 10_000
  sync_period: 50
# The settings here are tuned to the game's own units.
options: {normalise_observations: false, normalise_returns: false}
