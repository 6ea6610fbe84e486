"""Steiner trees: the problem, its files, and the solvers that need no model."""
