steps: 20_000
env:
  id: examples.custom_env:Commute
  kwargs: {drivers: 20}
play:
  temperature: 0.1  # drivers who all took the best road would jam it
