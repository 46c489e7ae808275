"""All that is particular to MAgent2: its engine, its compact views and its mirror."""
