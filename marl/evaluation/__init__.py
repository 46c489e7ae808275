"""Using a trained run: playing it, scoring it and drawing it."""
