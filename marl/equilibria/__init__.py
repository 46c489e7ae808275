"""How far a run is from an equilibrium."""
