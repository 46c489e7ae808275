# 500 agents go out and risk infection, or pay to stay in.
algorithm: omd
env:
  id: epidemic
learner:
  gamma: 1
