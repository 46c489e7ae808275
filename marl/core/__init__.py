"""The types that numpy code and the backends share: specs, actions, batches and interfaces."""
