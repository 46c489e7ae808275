# Tigers learn to hunt in pairs, and deer to flee.
steps: 4_000_000
log_steps: 100_000
env:
  id: tiger_deer
  kwargs: {map_size: 45, max_cycles: 300}
  games: 16
  time_limit: 100
# A tiger is paid only for striking together with another, which random play does once in some
# thousands of steps. So those steps are replayed often, and the smallest advantage is acted on.
exploration:
  strategy: epsilon_greedy
  temperature: 0.001
  epsilon: {start: 1.0, end: 0.1, fraction: 0.5}
play: {epsilon: 0.02}
replay: {capacity: 400_000, prioritized: true}
network: {view_layers: [64], head_layers: [64]}
learner:
  reward_scale: 10
  n_step: 3
  learning_rate: {start: 1.5e-3, end: 0}
  batch_size: 256
  steps_per_update: 256
  warmup_steps: 100_000
  sync_period: 50
# The settings here are tuned to the game's own units.
options: {normalise_observations: false, normalise_returns: false}
