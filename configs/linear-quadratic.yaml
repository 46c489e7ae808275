# 500 agents on a line gather round their mean.
algorithm: omd
env:
  id: linear_quadratic
learner:
  gamma: 1
