"""Runs Ryu apps on os-ken."""
