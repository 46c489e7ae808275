# 12 v 12 among walls, by self-play and against two scripts.
steps: 2_000_000
log_steps: 50_000
env:
  id: battlefield
  # On map 46 the gaps in the walls are out of sight, and in self-play the armies never meet.
  kwargs: {map_size: 80, max_cycles: 400, attack_opponent_reward: 1.0, dead_penalty: -1.0}
  games: 24
  time_limit: 80
self_play:
  rivals: [random, rush, rush]  # random stays to be found, and rush brings the fight
  rival_games: 18
exploration:
  temperature: 0.01
  epsilon: {start: 1.0, end: 0.02, steps: 300_000}
play: {temperature: 0.01, epsilon: 0.005}
replay: {capacity: 400_000}
learner:
  loss: huber
  learning_rate: {start: 1.5e-3, end: 0}
  batch_size: 512
  steps_per_update: 256
  warmup_steps: 10_000
  sync_period: 50
