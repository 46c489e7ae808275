# Tigers learn to hunt in pairs, and deer to flee.
steps: 2_000_000
log_steps: 50_000
env:
  id: tiger_deer
  kwargs: {map_size: 45, max_cycles: 300}
play: {temperature: 0.02}
learner: {batch_size: 256, steps_per_update: 128, warmup_steps: 10_000}
