"""Time per agent-step and memory as the armies grow: python -m benchmarks.scale."""

from benchmarks.measure import measure

MAPS = {128: 40, 2048: 160, 20_000: 500}
WORK = ("battle", "backend=torch", "env.games=1", "steps=600_000", "log_steps=20_000")

if __name__ == "__main__":
    for neighbourhood in ("team", "radius"):
        smallest = None
        for agents, size in MAPS.items():
            settings = (f"env.kwargs.map_size={size}", f"mean_action.neighbourhood={neighbourhood}")
            result = measure(*WORK, *settings, "replay.capacity=100_000")
            cost, memory = 1e6 / result["steps_per_second"], result["memory"]
            smallest = smallest or cost
            full, late = (memory[int(len(memory) * share)] for share in (0.65, 0.9))
            print(
                f"{neighbourhood:<7}{agents:>7,} agents: {cost:5.1f} µs a step, "
                f"{cost / smallest:.2f} times the smallest; {full:.0f} MB, later {late:.0f} MB",
                flush=True,
            )
