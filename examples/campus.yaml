# Two core sites and three edge sites. Try: flowhelm testbed up --topology examples/campus.yaml
switches:
  north: {role: core, cpu: 400}
  south: {role: core}
  library:
  factory: {cpu: 60}
  stadium:
links:
  - {ends: [north, south], capacity: 100Mbit, delay: 2ms}
  - {ends: [north, library], capacity: 40Mbit, delay: 1ms}
  - {ends: [north, factory], capacity: 40Mbit, delay: 1ms}
  - {ends: [south, factory], capacity: 40Mbit, delay: 3ms}
  - {ends: [south, stadium], capacity: 40Mbit, delay: 1ms}
  - [library, stadium]
hosts:
  robot: factory
  camera: stadium
  server: {switch: library, ip: 10.0.0.100}
