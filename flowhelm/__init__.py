"""Flowhelm: an OpenFlow controller suite."""
