"""What every learned method shares."""
