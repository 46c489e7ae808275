# Predators learn to tag prey, and prey to get away.
steps: 1_000_000
log_steps: 50_000
env:
  id: adversarial_pursuit
  kwargs: {map_size: 45, max_cycles: 200}
mean_action: {neighbourhood: radius}
exploration: {temperature: 0.02}
play: {temperature: 0.02}
learner: {batch_size: 256, steps_per_update: 128, warmup_steps: 10_000}
# The settings here are tuned to the game's own units.
options: {normalise_observations: false, normalise_returns: false}
