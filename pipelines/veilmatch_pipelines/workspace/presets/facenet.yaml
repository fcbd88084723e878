extends: faces
preprocess:
  detector: mtcnn
  aligner: facenet
features:
  name: facenet
  variant: vggface2
backbone:
  name: facenet
  variant: vggface2
