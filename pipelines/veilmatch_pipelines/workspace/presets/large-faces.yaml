data:
  source: null
  sha256: null
  layout: recordio
splits:
  validation: 0.005
  calibration: 0.01
  test: 0.01
  validation_calibrates: false
  seed: 0
preprocess:
  detector: mtcnn
  aligner: arcface
features:
  enabled: false
  name: iresnet
  variant: null
backbone:
  name: iresnet
  variant: r50
  pretrained: false
graph:
  whiten: false
  nodes: 49
  radius: 0.25
  max_offset: 0.15
matching:
  global_weight: 0.5
  cohort: 800
train:
  steps: 200000
  people_per_batch: 256
  photos_per_person: 2
  learning_rate: 1e-3
  weight_decay: 0.1
  freeze: nothing
  occluded_share: 0.3
  jitter: 0.01
  validate_every: 2000
  validation_photos: 2000
  loss:
    margin: 0.3
    mining: all
    cross_entropy_weight: 1.0
    cosine_margin: 0.4
    logit_scale: 64.0
    sampled_classes: 32768
siamese:
  z: 2
open_set:
  gallery_sizes: []
calibrate:
  far: 0.001
  demonstration: false
evaluate:
  condition_photos: 200
report:
  title: veilmatch trained from scratch
  note: ''
