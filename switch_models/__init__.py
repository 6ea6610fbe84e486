"""The switch: its pipeline, its entries as values, and their wire format."""
