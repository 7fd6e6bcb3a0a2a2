spec_version: 1
name: actionproof
version: 0.1.0
type: space
runtime: fastapi
port: 8000
validation:
  reward:
    range: [-1.8, 1.0] # each of up to 40 calls costs 0.02
    oracle_tolerance: 0.1
    floor_margin: 0.5
  resources: { cpu: 1.0, memory_mb: 1024, disk_mb: 2048, episode_timeout_s: 900 }
  network: { mode: no-network }
  capabilities:
    verifier: { kind: reward_channel }
  types:
    tags: [tool-use]
