# For campus.yaml. Try: flowhelm slices add --file examples/robot-slice.yaml
name: robot-control
type: urllc
endpoints: [robot, server]
port: 5201
bandwidth: 3Mbit
duration: 10min
max_delay: 5ms
snssai: {sst: 2, sd: 00000a}
graph:
  functions:
    amf: {kind: amf, cpu: 10}
    smf: {kind: smf, cpu: 10}
    upf: {kind: upf, cpu: 15}
    spare-upf: {kind: upf, cpu: 15, backup_of: upf}
  links:
    - {ends: [amf, smf], bandwidth: 500kbit}
    - {ends: [smf, upf], bandwidth: 500kbit}
    - {ends: [smf, spare-upf], bandwidth: 500kbit}
