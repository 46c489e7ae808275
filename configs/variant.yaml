# 500 people choose how much to go out, while a more contagious variant may arrive.
algorithm: omd
env:
  id: variant
learner:
  gamma: 1
