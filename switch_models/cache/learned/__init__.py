"""The `default` policy: a network forecasts the next use of each key, and a guard watches over it."""
