# Two agents must load each piece of food together. It needs `pip install lbforaging`.
algorithm: qmix
steps: 4_000_000  # 2 million steps of the environment
env:
  id: gymnasium:lbforaging:Foraging-8x8-2p-2f-coop-v3
  games: 64
learner: {gamma: 0.95}
for_algorithm:
  qmix, vdn:
    learner: {batch_size: 256, n_step: 3}  # rewards are rare, so each should reach further back
    options: {normalise_observations: false, normalise_returns: false}
  mappo:
    learner: {batch_size: 512}
    play: {temperature: 0}
