# Drivers choose routes through Braess's network, or one in TNTP files. Try `marl solve routing`.
algorithm: omd
env:
  id: routing
network:
  encoder: table
learner:
  gamma: 1
