"""Pictures of a run: a recording of one game, or a drawing of a modelled game's crowd."""
