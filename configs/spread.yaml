# Agents cover as many landmarks, and avoid each other. Set env.kwargs.agents for another team.
algorithm: ippo
steps: 10_000_000
log_steps: 200_000
env:
  id: spread
  kwargs: {agents: 10}
  games: 32
network:
  encoder: entities
  entity_units: 4
  entity_heads: 6
  view_layers: [64]
  head_layers: [64]
learner:
  gamma: 0.9
  # In a large team, an agent who minds only its own reward does best to leave the crowd.
  reward_sharing: 0.97
  learning_rate: {start: 1e-3, end: 0}
  batch_size: 1024
options: {epochs: 1, horizon: 25, gae_lambda: 0.8, baseline_lags: 3}
play: {temperature: 0}
