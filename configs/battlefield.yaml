# 12 v 12 among walls, by self-play.
steps: 2_000_000
log_steps: 50_000
env:
  id: battlefield
  kwargs: {map_size: 46, max_cycles: 400}
  games: 16
  time_limit: 100
play: {temperature: 0.01, epsilon: 0.005}
replay: {capacity: 400_000}
learner: {loss: huber, batch_size: 256, steps_per_update: 128, warmup_steps: 10_000}
