# battle-strong for 16 cores and one GPU: more games, and 4 replayed rows for each step.
steps: 16_000_000
log_steps: 1_000_000
env:
  id: battle
  # A hit pays more than MAgent's 0.2 and a death costs more than its 0.1, so that agents learn
  # to trade blows well and not only to steal kills.
  kwargs: {map_size: 40, max_cycles: 400, attack_opponent_reward: 1.0, dead_penalty: -1.0}
  games: 56
  time_limit: 80  # the fighting happens early, so short episodes hold more of it
self_play:
  pool_size: 20
  pool_games: 14
exploration:
  temperature: 0.01
  epsilon: {start: 1.0, end: 0.02, steps: 1_000_000}
play:
  temperature: 0.01  # agents who see no enemy wander, and so find the last ones
  epsilon: 0.005
replay:
  capacity: 2_000_000
learner:
  gamma: 0.9
  loss: huber
  learning_rate: {start: 1.5e-3, end: 0}
  batch_size: 8192
  steps_per_update: 2048
  warmup_steps: 50_000
  sync_period: 40
# The settings here are tuned to the game's own units.
options: {normalise_observations: false, normalise_returns: false}
