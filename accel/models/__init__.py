"""Models: a net with its weights and the coding of its data; and their files."""
