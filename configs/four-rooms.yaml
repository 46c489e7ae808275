# 1,000 agents spread from one corner through four rooms.
algorithm: omd
env:
  id: four_rooms
learner:
  gamma: 1
