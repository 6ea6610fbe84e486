"""The `flowhelm` command and the `ryu-manager` launcher."""
