# 64 v 64 by self-play: beats a random army after a minute or two.
steps: 2_000_000
log_steps: 50_000
env:
  id: battle
  kwargs: {map_size: 40, max_cycles: 400}
  games: 4
  time_limit: 50  # the fighting happens early, so short episodes hold more of it
exploration:
  temperature: 0.01
  epsilon: {start: 1.0, end: 0.02, steps: 300_000}
play:
  temperature: 0.01  # agents who see no enemy wander, and so find the last ones
  epsilon: 0.005
replay:
  capacity: 400_000
learner:
  gamma: 0.8
  learning_rate: {start: 1e-3, end: 1e-4, steps: 2_000_000}
  batch_size: 256
  steps_per_update: 128
  warmup_steps: 10_000
