# ryu-manager --config examples/flowhelm.yaml
controller:
  apps: [controller_apps.slicing, block_telnet.py]
  topology: campus.yaml
