"""Settings: their schema, and how they are read from presets, files and overrides."""
