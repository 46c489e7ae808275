# 500 people choose how much to go out, while a more contagious variant may arrive.
algorithm: omd
steps: 10_000_000
env:
  id: variant
  games: 4
learner:
  gamma: 1
options: {temperature: 1, alpha: 0.997}  # this crowd does not swing, so it needs little damping
