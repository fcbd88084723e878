data:
  source: null
  sha256: null
  layout: pubfig83
splits:
  validation: 0.0
  calibration: 0.0
  test: 1.0
  validation_calibrates: false
  seed: 0
features:
  name: vggface
  variant: null
graph:
  whiten: false
  nodes: 32
  radius: 0.3
matching:
  global_weight: 0.5
train:
  enabled: false
siamese:
  z: 2
  steps: 300
open_set:
  known_shares: [0.1, 0.5, 0.9]
  baselines: [nearest_neighbour, centroid, hpls, hfcn]
  pairings: [P2]
  z_study: [1, 4, 8]
calibrate:
  far: 0.001
  demonstration: false
report:
  title: Siamese open-set recognition
  note: The protocols of Salomon, Britto, Vareto, Schwartz and Menotti (2020). They reproduce the paper only on the paper's datasets, with VGGFace features.
