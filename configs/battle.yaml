# 64 v 64 by self-play: a capable army in about a minute.
steps: 2_000_000
log_steps: 50_000
env:
  id: battle
  # A hit pays more than MAgent's 0.2 and a death costs more than its 0.1, so that agents learn
  # to trade blows well and not only to steal kills.
  kwargs: {map_size: 40, max_cycles: 400, attack_opponent_reward: 1.0, dead_penalty: -1.0}
  games: 8
  time_limit: 80  # the fighting happens early, so short episodes hold more of it
self_play:
  pool_size: 10
  pool_games: 2
exploration:
  temperature: 0.01
  epsilon: {start: 1.0, end: 0.02, steps: 300_000}
play:
  temperature: 0.01  # agents who see no enemy wander, and so find the last ones
  epsilon: 0.005
replay:
  capacity: 400_000
learner:
  gamma: 0.9
  loss: huber
  learning_rate: {start: 1.5e-3, end: 0}
  batch_size: 512
  steps_per_update: 256
  warmup_steps: 10_000
  sync_period: 50
# The settings here are tuned to the game's own units.
options: {normalise_observations: false, normalise_returns: false}
for_algorithm:
  mfppo, ippo:
    learner: {batch_size: 1024}
    options: {epochs: 3}
