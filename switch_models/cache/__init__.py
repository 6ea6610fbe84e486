"""Cache replacement: the policies, the table that runs them live and simulated, and their training."""
