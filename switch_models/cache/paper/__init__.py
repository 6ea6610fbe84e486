"""The reinforcement-learning agent of the RLR paper, its training, and what it learns."""
