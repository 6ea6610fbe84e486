"""The small base that everything else stands on."""
