# 50 banks borrow and lend to keep their reserves near the mean, which a common shock moves.
algorithm: mfppo
steps: 8_000_000
log_steps: 200_000
env:
  id: systemic_risk
  games: 64
mean_action:
  estimator: observations  # the mean reserve
network:
  view_layers: [32]
  mean_layers: [32]
  head_layers: [64]
learner:
  gamma: 1
  learning_rate: {start: 5e-3, end: 0}
  batch_size: 2048
options:
  horizon: 50
  epochs: 3
  gae_lambda: 0.5
  # Costs are quadratic, so wide exploration leaves the best mean alone, and shows it more clearly.
  entropy_weight: 0.3
play:
  temperature: 0
