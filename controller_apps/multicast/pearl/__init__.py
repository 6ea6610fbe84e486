"""PEARL: meta reinforcement learning that grows a multicast tree link by link."""
