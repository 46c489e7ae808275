"""The optional path that keeps replay, the plain mean and the draw of actions on torch's device."""
