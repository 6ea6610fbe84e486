"""From packets, captured or live, to flows and their features."""
