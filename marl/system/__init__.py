"""The machine: its cores and memory, imports, the JIT, the terminal and helper processes."""
