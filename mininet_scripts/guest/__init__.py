"""A stock Linux kernel as an ordinary process (User-mode Linux), for a testbed with the kernel datapath and no root."""
