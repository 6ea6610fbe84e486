"""Finds elephant flows at their fifth packet, and steers them apart."""
