# 500 agents go out and risk infection, or pay to stay in.
algorithm: omd
env:
  id: epidemic
learner:
  gamma: 1
options: {normalise_observations: false}  # they are one-hot
