"""Measurements beside peers. They need a machine that does nothing else, and some need root."""
