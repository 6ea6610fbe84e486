"""Admits 5G slices, embeds them and keeps their promises."""
