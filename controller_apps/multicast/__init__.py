"""Multicast: group membership becomes near-optimal trees on the switches."""
