data:
  source: null
  sha256: null
  layout: casia-webface
  test:
    source: https://ndownloader.figshare.com/files/5976018
    sha256: 055f7d9c632d7370e6fb4afc7468d40f970c34a80d4c6f50ffec63f5a8d536c0
    layout: lfw
    pairs: https://ndownloader.figshare.com/files/5976006
    pairs_sha256: ea42330c62c92989f9d7c03237ed5d591365e89b3e649747777b70e692dc1592
splits:
  validation: 0.02
  calibration: 0.03
  test: 0.0
  validation_calibrates: false
  seed: 0
features:
  enabled: false
  name: lightcnn9
  variant: null
backbone:
  name: lightcnn9
  variant: null
  pretrained: false
graph:
  whiten: false
  nodes: 64
  radius: 0.25
  max_offset: 0.5
matching:
  global_weight: 0.5
  cohort: 0
train:
  steps: 150000
  people_per_batch: 32
  photos_per_person: 4
  learning_rate: 5e-4
  freeze: nothing
  occluded_share: 0.0
  jitter: 0.0
  validate_every: 2000
  validation_photos: 1000
  loss:
    margin: 1.0
    cross_entropy_weight: 1.0
compare:
  baselines: [lightcnn9]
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
  title: Dynamic Graph Representation on faces
  note: The protocol of Ren, Wang, Sun and Tan (2020). It reproduces the paper only on CASIA-WebFace and LFW, with training at full length.
