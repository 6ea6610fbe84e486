"""Measurements beside peers. They need root, and a machine that does nothing else."""
