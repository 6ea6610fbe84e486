"""The testbed: Mininet and Open vSwitch in private namespaces."""
