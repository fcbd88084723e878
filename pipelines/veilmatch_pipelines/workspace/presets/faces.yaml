data:
  source: null
  sha256: null
  layout: folders
splits:
  validation: 0.1
  calibration: 0.25
  test: 0.2
  validation_calibrates: false
  seed: 0
preprocess:
  detector: scrfd
  aligner: arcface
features:
  name: onnx
  variant: buffalo_sc
backbone:
  name: onnx
  variant: buffalo_sc
graph:
  nodes: 16
  radius: 0.3
  max_offset: 0.0
  node_size: 64
  attention: false
  whiten: true
  visibility: true
  repair: true
matching:
  global_weight: 0.67
  structure_weight: 0.0
  dynamic: false
  min_visible: 0.33
  min_strength: 0.75
  cohort: 800
visibility:
  steps: 2500
train:
  steps: 600
  people_per_batch: 16
  min_photos: 1
  learning_rate: 1e-3
  pretrained_learning_rate: 1e-4
  freeze: nothing
  occluded_share: 0.92
  jitter: 0.02
  validate_every: 200
  validation_photos: 400
  loss:
    triplet_weight: 0.0
    cross_entropy_weight: 0.0
    distillation_weight: 1.0
calibrate:
  far: 0.001
  demonstration: false
evaluate:
  condition_photos: 200
report:
  title: veilmatch on faces
  note: ''
