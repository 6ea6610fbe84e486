"""The policies that learn nothing offline."""
