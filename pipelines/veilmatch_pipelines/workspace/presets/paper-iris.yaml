data:
  source: null
  sha256: null
  layout: iris
splits:
  validation: 0.05
  calibration: 0.05
  test: 0.0
  validation_calibrates: false
  seed: 0
  by_eye: true
preprocess:
  modality: iris
features:
  enabled: false
  name: iris
  variant: null
backbone:
  name: iris
  variant: null
  pretrained: false
graph:
  whiten: false
  nodes: 32
  radius: 0.25
  max_offset: 0.5
matching:
  global_weight: 0.5
  shifts: 2
  cohort: 0
train:
  steps: 30000
  people_per_batch: 32
  photos_per_person: 4
  learning_rate: 1e-3
  freeze: nothing
  occluded_share: 0.0
  jitter: 0.01
  validate_every: 1000
  validation_photos: 600
  loss:
    margin: 1.0
    cross_entropy_weight: 1.0
compare:
  baselines: [log_gabor, ordinal, uninet, maxout_full]
  variants:
    nodes_8: {graph: {nodes: 8}}
    nodes_128: {graph: {nodes: 128}}
    no_squeeze_excite: {graph: {squeeze_excite: false}}
    no_structure: {matching: {structure_weight: 0}}
siamese:
  z: 2
calibrate:
  far: 0.001
  demonstration: false
evaluate:
  condition_photos: 200
  occlusions: [0.1, 0.2, 0.3, 0.4, 0.5]
  masked: [0.5]
  max_photos: 15000
report:
  title: Dynamic Graph Representation on irises
  note: The protocol of Ren, Wang, Sun and Tan (2020). It reproduces the paper only on the paper's datasets, with training at full length.
