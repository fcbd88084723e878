extends: faces
data:
  source: https://ndownloader.figshare.com/files/5976018
  sha256: 055f7d9c632d7370e6fb4afc7468d40f970c34a80d4c6f50ffec63f5a8d536c0
  layout: lfw
  pairs: https://ndownloader.figshare.com/files/5976006
  pairs_sha256: ea42330c62c92989f9d7c03237ed5d591365e89b3e649747777b70e692dc1592
splits:
  validation: 0.15
  calibration: 0.25
  test: 0.0
compare:
  variants:
    no_repair: {graph: {repair_width: 0}}
  scorings:
    no_node_scores: {global_weight: 1}
    no_normalisation: {cohort: 0}
open_set:
  pairings: [P2]
report:
  title: veilmatch on LFW
  note: Labeled Faces in the Wild (Huang, Ramesh, Berg and Learned-Miller, 2007). The subjects of folds 6–10 are the test set.
