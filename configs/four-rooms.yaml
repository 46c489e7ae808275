# 1,000 agents spread from one corner through four rooms.
algorithm: omd
env:
  id: four_rooms
learner:
  gamma: 1
options: {normalise_observations: false}  # they are one-hot
