"""Route choice on a road network: the game, its roads, their files and their picture."""
