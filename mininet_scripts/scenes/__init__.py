"""One scene for each app: traffic measured at the hosts' sockets."""
