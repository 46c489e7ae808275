# 500 agents on a ring like its middle, and dislike a crowd.
algorithm: omd
env:
  id: crowd
learner:
  gamma: 1
options: {normalise_observations: false}  # they are one-hot
