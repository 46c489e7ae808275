"""Helper processes of one machine, and the messages that they are sent."""
