"""Defines a run's settings, and reads them from presets, YAML files and key=value overrides."""
