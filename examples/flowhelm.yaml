# ryu-manager --config examples/flowhelm.yaml
controller:
  apps: [controller_apps.slicing, controller_apps.multicast, block_telnet.py]
  topology: campus.yaml
slicing:
  policy: default
  floor_mmtc: 10%
multicast:
  time_limit: 100ms
