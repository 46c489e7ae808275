# Melee and ranged units on each side, by self-play.
steps: 2_000_000
log_steps: 50_000
env:
  id: combined_arms
  kwargs: {map_size: 45, max_cycles: 400}
  time_limit: 60
mean_action: {neighbourhood: radius}
play: {temperature: 0.01, epsilon: 0.005}
replay: {capacity: 200_000}
learner: {gamma: 0.8, loss: huber, batch_size: 256, steps_per_update: 128, warmup_steps: 10_000}
