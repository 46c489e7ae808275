import os

# Before numpy loads: its idle threads would spin on the core that another test is using.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
