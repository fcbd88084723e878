data:
  source: null
  sha256: null
  layout: iris
splits:
  validation: 0.08
  calibration: 0.25
  test: 0.25
  validation_calibrates: false
  seed: 0
preprocess:
  modality: iris
features:
  enabled: false
  name: iris
  variant: null
backbone:
  name: iris_texture
  variant: null
  pretrained: false
graph:
  whiten: false
  nodes: 256
  rows: 8
  radius: 0.25
  max_offset: 0.0
  node_size: 12
  attention: false
  visibility: true
matching:
  global_weight: 0.0
  structure_weight: 0.0
  dynamic: false
  min_visible: 0.15
  shifts: 4
  shifts_in_training: true
  cohort: 0
visibility:
  steps: 800
train:
  steps: 500
  people_per_batch: 12
  learning_rate: 3e-3
  freeze: nothing
  occluded_share: 0.3
  jitter: 0.005
  validate_every: 250
  validation_photos: 160
  loss:
    margin: 1.0
    mining: all
    stranger_spread_weight: 25.0
    cross_entropy_weight: 0.02
compare:
  baselines: [log_gabor, ordinal, uninet, maxout]
  variants:
    no_visibility: {graph: {visibility: false}}
siamese:
  z: 2
calibrate:
  conditions: 900
  far: 0.001
  demonstration: false
evaluate:
  condition_photos: 200
  occlusions: [0.3]
report:
  title: veilmatch on irises
  note: ''
