# 500 commuters choose when to leave and by which road, while an incident may block one.
algorithm: omd
env:
  id: commute
learner:
  gamma: 1
