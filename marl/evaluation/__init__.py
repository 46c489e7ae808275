"""Using a trained run: playing it, scoring it and rendering its games."""
