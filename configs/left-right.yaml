# 500 agents go left or right, where a crowd costs twice as much.
algorithm: omd
env:
  id: left_right
learner:
  gamma: 1
options: {normalise_observations: false}  # they are one-hot
