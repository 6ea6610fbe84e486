"""The switch agent, which stands for the CPU of an edge switch."""
