# 495 agents compete for food.
steps: 1_500_000
log_steps: 100_000
env:
  id: gather
  kwargs: {max_cycles: 200}
  games: 2
mean_action: {neighbourhood: radius}
exploration: {temperature: 0.02}
play: {temperature: 0.02}
replay: {capacity: 400_000}
learner: {loss: huber, batch_size: 256, steps_per_update: 256, warmup_steps: 10_000}
# The settings here are tuned to the game's own units.
options: {normalise_observations: false, normalise_returns: false}
