"""The launchers that run a sweep's jobs, by the name that `--on` takes."""

from marl.sweeps.local import on_this_machine
from marl.sweeps.ray import on_ray
from marl.sweeps.slurm import on_slurm

LAUNCHERS = {"local": on_this_machine, "ray": on_ray, "slurm": on_slurm}
