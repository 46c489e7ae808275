# 500 bathers arrive at a random gate, and their bar closes at a random time.
algorithm: omd
env:
  id: closing_bar
learner:
  gamma: 1
