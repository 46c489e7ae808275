# A seller learns a price for every bundle: 5 additive buyers, 5 items.
algorithm: fpi
log_steps: 1  # a line for each iteration
auction:
  buyers: 5
  items: 5
  valuations: additive
learner:
  learning_rate: {start: 2e-3, end: 0}
