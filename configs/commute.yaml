# 150 commuters choose when to leave and by which road, while an incident may block one.
algorithm: omd
steps: 24_000_000
env:
  id: commute
  kwargs: {agents: 150}  # so that the steps cover more histories of the noise
  games: 32
network:
  head_layers: [64]
learner:
  gamma: 1
options:
  normalise_observations: false  # they are one-hot
  horizon: 12  # so that a rollout holds whole episodes
  gae_lambda: 0.5
  # Small steps that slowly forget keep the crowd from swinging between departure times.
  temperature: 4
  alpha: 0.99
