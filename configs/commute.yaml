# 150 commuters choose when to leave and by which road, while an incident may block one.
algorithm: omd
steps: 24_000_000
env:
  id: commute
  kwargs: {agents: 150}
  games: 32  # each has its own history of the noise
network:
  mean_layers: [32]
learner:
  gamma: 1
  learning_rate: {start: 3e-3, end: 0}
options:
  normalise_observations: false  # they are one-hot
  horizon: 12  # so that a rollout holds whole episodes
  gae_lambda: 0.5
  # Small steps that slowly forget keep the crowd from swinging between departure times.
  temperature: 4
  alpha: 0.99
