# Stages depend on whole packages. The last three use nearly all of the library.
vars:
- pipeline_version: 3  # on a mismatch with the installed release, stages ask for `veilmatch init .`
# DVC_ROOT is the workspace, even while `dvc exp run --temp` or `--queue` runs in a copy of it.
- stage: >-
    env PATH="$DVC_ROOT/.bin:$DVC_ROOT/.venv/bin:$PATH"
    PYTHONPATH="$PWD/components:$PWD/pipelines:$PYTHONPATH" veilmatch stage
- lib: components/veilmatch
- app: pipelines/veilmatch_pipelines

stages:
  check:
    cmd: ${stage} check
    always_changed: true  # DVC cannot watch symlinked directories, files listed in a CSV, or S3
    outs:
    - outputs/fingerprints.json: {cache: false}

  download:
    cmd: ${stage} download
    deps:
    - outputs/fingerprints.json
    - ${lib}/artifacts
    - ${lib}/backbones
    - ${lib}/core
    - ${lib}/data
    - ${lib}/io
    - ${lib}/matching
    - ${lib}/preprocess
    - ${lib}/pretrained
    - ${lib}/runtime
    - ${app}/storage
    - ${app}/stages/check_splits.py
    - ${app}/stages/download.py
    params: [data, splits, preprocess, features, backbone, train.enabled]
    outs:
    - outputs/raw: {cache: false}
    - outputs/manifest
    - outputs/weights

  preprocess:
    cmd: ${stage} preprocess
    deps:
    - outputs/manifest/photos.parquet
    - outputs/weights/detector
    - ${lib}/core
    - ${lib}/data
    - ${lib}/io
    - ${lib}/preprocess
    - ${lib}/runtime
    - ${app}/execution
    - ${app}/storage
    - ${app}/stages/croppers.py
    - ${app}/stages/preprocess.py
    params: [preprocess]
    outs:
    - outputs/crops
    - outputs/rejected.csv

  check_splits:
    cmd: ${stage} check_splits
    deps:
    - outputs/crops
    - outputs/manifest/attributes.parquet
    - ${lib}/core
    - ${lib}/data
    - ${lib}/io
    - ${app}/stages/check_splits.py
    params: [splits, features, train, siamese, tune, calibrate, evaluate.group_by]
    outs:
    - outputs/splits_checked

  find_duplicates:
    cmd: ${stage} find_duplicates
    deps:
    - outputs/splits_checked
    - outputs/crops
    - outputs/manifest/photos.parquet
    - ${lib}/core
    - ${lib}/data
    - ${lib}/io
    - ${app}/stages/find_duplicates.py
    outs:
    - outputs/duplicates.csv

  features:
    cmd: ${stage} features
    deps:
    - outputs/splits_checked
    - outputs/crops
    - outputs/weights/features
    - ${lib}/backbones
    - ${lib}/core
    - ${lib}/data
    - ${lib}/device.py
    - ${lib}/io
    - ${lib}/runtime
    - ${app}/execution
    - ${app}/stages/features.py
    params: [features.enabled, features.name, features.variant]
    outs:
    - outputs/features

  train_visibility:
    cmd: ${stage} train_visibility
    deps:
    - outputs/splits_checked
    - outputs/crops/train
    - ${lib}/backbones
    - ${lib}/baselines
    - ${lib}/core
    - ${lib}/data
    - ${lib}/device.py
    - ${lib}/evaluation
    - ${lib}/export
    - ${lib}/graph
    - ${lib}/io
    - ${lib}/matching
    - ${lib}/method.py
    - ${lib}/openset
    - ${lib}/preprocess
    - ${lib}/runtime
    - ${lib}/training
    - ${app}/stages/train_visibility.py
    params: [seed, visibility, graph.visibility, train.enabled]
    outs:
    - outputs/visibility

  tune:
    cmd: ${stage} tune
    deps:
    - outputs/visibility
    - outputs/crops/train
    - outputs/crops/validation
    - outputs/features/train
    - outputs/features/validation
    - outputs/weights/backbone
    - ${lib}/artifacts
    - ${lib}/backbones
    - ${lib}/baselines
    - ${lib}/core
    - ${lib}/data
    - ${lib}/device.py
    - ${lib}/evaluation
    - ${lib}/export
    - ${lib}/graph
    - ${lib}/inference
    - ${lib}/io
    - ${lib}/matching
    - ${lib}/method.py
    - ${lib}/openset
    - ${lib}/runtime
    - ${lib}/training
    - ${app}/execution
    - ${app}/stages/gallery_search.py
    - ${app}/stages/live_curves.py
    - ${app}/stages/training_inputs.py
    - ${app}/stages/tune.py
    params: [seed, backbone, graph, matching, train, siamese, tune]
    outs:
    - outputs/tune

  train_dgr:
    cmd: ${stage} train_dgr
    deps:
    - outputs/crops/train
    - outputs/crops/validation
    - outputs/features/train
    - outputs/weights/backbone
    - outputs/tune/dgr.json
    - outputs/visibility
    - ${lib}/artifacts
    - ${lib}/backbones
    - ${lib}/baselines
    - ${lib}/core
    - ${lib}/data
    - ${lib}/device.py
    - ${lib}/evaluation
    - ${lib}/export
    - ${lib}/graph
    - ${lib}/inference
    - ${lib}/io
    - ${lib}/matching
    - ${lib}/method.py
    - ${lib}/openset
    - ${lib}/runtime
    - ${lib}/training
    - ${app}/stages/live_curves.py
    - ${app}/stages/networks.py
    - ${app}/stages/train_dgr.py
    - ${app}/stages/training_inputs.py
    params: [seed, backbone, graph, matching, train, compare.baselines, compare.variants, resources.workers]
    outs:
    - outputs/networks
    - outputs/history.csv

  train_siamese:
    cmd: ${stage} train_siamese
    deps:
    - outputs/crops/test
    - outputs/features/test
    - outputs/tune/siamese.json
    - ${lib}/core
    - ${lib}/data
    - ${lib}/device.py
    - ${lib}/evaluation
    - ${lib}/io
    - ${lib}/matching
    - ${lib}/openset
    - ${app}/stages/gallery_search.py
    - ${app}/stages/train_siamese.py
    params: [seed, siamese, open_set]
    outs:
    - outputs/siamese

  calibrate:
    cmd: ${stage} calibrate
    deps:
    - outputs/crops/validation
    - outputs/crops/calibration
    - outputs/networks
    - outputs/weights/backbone
    - outputs/weights/detector
    - outputs/tune/dgr.json
    - outputs/tune/siamese.json
    - ${lib}
    - ${app}/stages/calibrate.py
    - ${app}/stages/croppers.py
    - ${app}/stages/networks.py
    params: [backbone, graph, matching, siamese, calibrate]
    outs:
    - outputs/model

  evaluate:
    cmd: ${stage} evaluate
    deps:
    - outputs/crops/test
    - outputs/manifest/attributes.parquet
    - outputs/manifest/pairs.parquet
    - outputs/model
    - outputs/networks
    - outputs/siamese
    - ${lib}
    - ${app}/stages/evaluate.py
    - ${app}/stages/networks.py
    params: [seed, graph, matching, compare, open_set, evaluate]
    outs:
    - outputs/errors.json
    - outputs/examples.json
    - outputs/metrics.json
    - outputs/plots
    metrics:
    - outputs/summary.json

  report:
    cmd: ${stage} report
    deps:
    - params.yaml
    - outputs/crops/test
    - outputs/duplicates.csv
    - outputs/errors.json
    - outputs/examples.json
    - outputs/history.csv
    - outputs/manifest
    - outputs/metrics.json
    - outputs/model
    - outputs/plots
    - outputs/rejected.csv
    - outputs/tune
    - ${lib}
    - ${app}/stages/report.py
    outs:
    - outputs/report.html

plots:
- outputs/plots/verification:
    {template: roc, x: fpr, y: tpr, x_label: FMR, y_label: 1 - FNMR}
- outputs/plots/open_set:
    {template: roc, x: fpr, y: tpr, x_label: FPIR, y_label: Mated probes accepted}
- outputs/history.csv:
    {template: training, x: step, y: loss}
