# 500 agents on a line gather round their mean.
algorithm: omd
env:
  id: linear_quadratic
learner:
  gamma: 1
options: {normalise_observations: false}  # they are one-hot
