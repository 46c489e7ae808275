# A seller learns item prices and an entry fee: 20 additive buyers, 20 items.
algorithm: fpi
log_steps: 1  # a line for each iteration
auction:
  buyers: 20
  items: 20
  valuations: additive
  menu: entry_fee
  iterations: 40
  episodes: 256
learner:
  learning_rate: {start: 2e-3, end: 0}
