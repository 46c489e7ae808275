# Battle with the minimap and the extra features.
steps: 1_000_000
log_steps: 50_000
env:
  id: battle
  kwargs: {map_size: 40, max_cycles: 400, minimap_mode: true, extra_features: true}
  time_limit: 50
play: {temperature: 0.01, epsilon: 0.005}
learner: {gamma: 0.8, loss: huber, batch_size: 256, steps_per_update: 128, warmup_steps: 10_000}
