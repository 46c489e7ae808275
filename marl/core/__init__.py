"""What crosses the line to a backend: specs, actions, batches, interfaces, and checks on them."""
