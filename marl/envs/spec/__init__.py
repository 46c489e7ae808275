"""The data types that describe a game: its teams, spaces and observations, and its interfaces."""
