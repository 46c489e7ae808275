# 1,000 agents learn to make their numbers add up to about 445.
algorithm: mfac
steps: 1_500_000
log_steps: 50_000
env:
  id: squeeze
  kwargs: {agents: 1000, max_cycles: 10}
  games: 1
network: {view_layers: [1], mean_layers: [16], head_layers: [32]}
exploration:
  temperature: {start: 0.11, end: 0.0045, fraction: 0.36}
  epsilon: {start: 0.04, end: 0.0004, fraction: 0.36}
  # All agents share this exploration noise, since independent noise averages out.
  herding: {start: 1.2, end: 0.15, fraction: 0.36}
replay: {capacity: 5000}  # small, since rewards can be ranked only among similar crowds
learner:
  gamma: 0
  rank_rewards: true  # random play earns about 1e-179, which gives no gradient but can be ranked
  learning_rate: {start: 0.014, end: 0}
  adam_epsilon: 0.008  # so that the actor slows down as it nears the optimum
  batch_size: 1024
  steps_per_update: null
  refresh_period: 1
# The settings here are tuned to the game's own units.
options: {normalise_observations: false, normalise_returns: false}
for_algorithm:
  mfq, iql:  # they act on the Q-values themselves, which must therefore change slowly
    exploration:
      temperature: {start: 0.08, end: 0.02, fraction: 0.6}
      epsilon: {start: 0.03, end: 0.0005, fraction: 0.6}
      herding: {start: 3, end: 0.3, fraction: 0.6}
    play: {temperature: 0.02}
    replay: {capacity: 10_000}
    learner: {learning_rate: {start: 1.5e-3, end: 0}, adam_epsilon: 1e-8}
