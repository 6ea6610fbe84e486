"""Ryu apps, one folder each."""
