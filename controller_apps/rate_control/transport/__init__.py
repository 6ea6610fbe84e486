"""What runs on a host, beneath the shim and the commands that send real traffic."""
