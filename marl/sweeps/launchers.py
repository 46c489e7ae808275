"""Maps "local", "ray" and "slurm" to the functions that train a sweep's runs in those places."""

from marl.sweeps.local import on_this_machine
from marl.sweeps.ray import on_ray
from marl.sweeps.slurm import on_slurm

LAUNCHERS = {"local": on_this_machine, "ray": on_ray, "slurm": on_slurm}
