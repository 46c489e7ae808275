backend: null
algorithm: mfq
seed: 1
steps: 21000000
device: auto
threads: 1
replicas: 1
worker_timeout: 60.0
log_steps: 10000
checkpoint_seconds: 60.0
keep_checkpoints: 2
init: null
trackers: []
overlap: true
options: {}
inertia: 0.0
env:
  id: battle
  kwargs:
    map_size: 40
    max_cycles: 400
  games: 4
  workers: auto
  time_limit: null
teams: {}
self_play:
  enabled: true
  pool_size: 0
  pool_games: 1
  rivals: []
  rival_games: 1
network:
  factory: null
  encoder: mlp
  conv_channels: [32, 32]
  view_layers: [384]
  feature_layers: [32]
  mean_layers: [32]
  head_layers: [192, 96]
  gru_units: 64
  sequence_length: 8
  sharing: team
  agent_id: false
frames:
  count: 1
  view: stack
mean_action:
  estimator: mean
  options: {}
  neighbourhood: team
  radius: 6.0
  all_teams: false
  rounds: 0
exploration:
  strategy: boltzmann
  temperature:
    start: 0.02
    end: 0.02
    fraction: 1.0
    steps: null
  epsilon:
    start: 1.0
    end: 0.02
    fraction: 0.2
    steps: null
  herding:
    start: 0.0
    end: 0.0
    fraction: 1.0
    steps: null
play:
  temperature: 0.01
  epsilon: 0.005
evaluation:
  steps: null
  against: random
  games: 10
replay:
  capacity: 100000
  prioritized: false
  alpha: 0.6
  beta: 0.4
  epsilon: 0.001
  max_error: null
learner:
  objective: null
  gamma: 0.9
  learning_rate:
    start: 0.001
    end: 0.0001
    fraction: 1.0
    steps: null
  target: boltzmann
  n_step: 1
  loss: squared
  huber_delta: 1.0
  reward_scale: 1.0
  rank_rewards: false
  batch_size: 128
  steps_per_update: 32
  warmup_steps: 1000
  refresh_period: 4
  sync_period: 100
  sync_tau: 1.0
  max_grad_norm: 10.0
  adam_epsilon: 1.0e-08
