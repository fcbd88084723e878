"""Small real models for tests, built without Ray or DVC, and cached until their source changes."""

import hashlib
import shutil
import tempfile
from pathlib import Path

import torch

from veilmatch.artifacts.model_config import CONFIG
from veilmatch.backbones.base import build_backbone
from veilmatch.backbones.weights import save_weights
from veilmatch.core.config import Architecture, DgrConfig, LossSettings, MatchingSettings
from veilmatch.data.crop_shards import crop_entries
from veilmatch.data.manifest import LocalDataset, build_manifest
from veilmatch.data.settings import DataSettings, SplitSettings
from veilmatch.data.shards import CropStore, write_crops
from veilmatch.evaluation.calibration import calibrate
from veilmatch.evaluation.settings import CalibrateSettings
from veilmatch.export.model_writer import write_model
from veilmatch.openset.settings import SiameseSettings
from veilmatch.preprocess import CROPPERS
from veilmatch.training.cohort import fit_cohorts
from veilmatch.training.segmenter import train_segmenter
from veilmatch.training.settings import TrainSettings, VisibilitySettings
from veilmatch.training.teacher import Teacher
from veilmatch.training.trainer import Trainer, TrainingContext
from veilmatch_pipelines.params.schema import parse_params
from veilmatch_pipelines.workspace.creation import load_preset

ROOT = Path(__file__).parent.parent
CACHE_DIRECTORY = ROOT / ".cache" / "test-models"
SOURCE_PATTERNS = (
    "artifacts/model_*", "backbones/*", "core/*", "data/**/*", "device", "evaluation/calibration",
    "evaluation/quality_*", "evaluation/random_conditions", "artifacts/impostors",
    "evaluation/occlusion", "evaluation/scoring", "evaluation/settings", "export/*", "graph/*",
    "inference/onnx_backend", "matching/*", "method", "openset/settings", "preprocess/**/*",
    "runtime/*", "training/*",
)  # fmt: skip
CPU = torch.device("cpu")


def get_face_model(shared_data, weights):
    def select_entries():
        rows = _list_entries(shared_data / "lfw", "lfw", SplitSettings())
        training = {row["identity"]: row for row in rows if row["split"] == "train"}
        calibration = {row["identity"]: row for row in rows if row["split"] == "calibration"}
        return list(training.values())[:200], list(calibration.values())[:230]

    preset = parse_params(load_preset("facenet")).with_values(
        {
            "matching.cohort": 200,
            "matching.global_weight": 0.8,
            "train.steps": 24,
            "train.people_per_batch": 8,
        }
    )
    return _get_or_build_model("face", select_entries, preset.design, preset.train, weights)


def get_iris_model(shared_data):
    def select_entries():
        rows = _list_entries(shared_data / "iitd", "iitd", SplitSettings(test_subjects=(91, 180)))
        rows.sort(key=lambda row: row["key"])
        return rows[:250], rows[250:450]

    design = DgrConfig(
        backbone=Architecture(name="iris"),
        matching=MatchingSettings(shifts=1),
        has_quality_features=True,
    )
    settings = TrainSettings(
        steps=30, people_per_batch=8, occluded_share=0.2, jitter=0.01, loss=LossSettings(margin=0.5)
    )
    return _get_or_build_model("iris", select_entries, design, settings, None)


def _list_entries(root, layout, splits):
    manifest = build_manifest(DataSettings(layout=layout), splits, LocalDataset(root))
    return manifest.photos.to_pylist()


def _compute_cache_key(*settings):
    digest = hashlib.sha256(Path(__file__).read_bytes() + repr(settings).encode())
    for pattern in SOURCE_PATTERNS:
        files = sorted(ROOT.glob(f"components/veilmatch/{pattern}.py"))
        assert files, f"no source file matches {pattern}"
        digest.update(b"".join(file.read_bytes() for file in files))
    return digest.hexdigest()[:12]


def _get_or_build_model(modality, select_entries, design, settings, weights):
    directory = CACHE_DIRECTORY / modality / _compute_cache_key(design, settings)
    if (directory / CONFIG).exists():
        return directory
    shutil.rmtree(directory.parent, ignore_errors=True)
    cropper = CROPPERS[modality]()
    with tempfile.TemporaryDirectory() as temporary_directory:
        files = [Path(temporary_directory, f"{index}.parquet") for index in range(2)]
        for entries, file in zip(select_entries(), files, strict=True):
            write_crops(crop_entries(entries, cropper), file)
        training, held_out = (CropStore([file]) for file in files)
        network = _train_network(
            design, settings, training, cropper.crop_spec, weights, Path(temporary_directory)
        )
        write_model(
            directory,
            cropper,
            network,
            network.encoder.backbone,
            lambda backend: calibrate(
                backend, held_out, cropper.crop_spec, CalibrateSettings(conditions=60)
            ),
            siamese=SiameseSettings().model_dump(mode="json"),
        )
    return directory


def _train_network(design, settings, store, crop_spec, weights, directory):
    backbone_file = teacher = segmenter_file = None
    if weights:
        backbone = build_backbone(design.backbone, crop_spec)
        backbone.load_pretrained(weights)
        save_weights(backbone, backbone_file := directory / "backbone.safetensors")
        teacher = _create_teacher(backbone, store)
    if design.graph.visibility:
        segmenter = train_segmenter(store, crop_spec, VisibilitySettings(steps=400), 0, CPU)
        save_weights(segmenter, segmenter_file := directory / "segmenter.safetensors")
    context = TrainingContext(store, crop_spec, settings, 0, backbone_file, teacher, segmenter_file)
    trainer = Trainer({"dgr": design}, context, CPU)
    for _ in range(settings.steps):
        trainer.train_step()
    fit_cohorts(trainer.methods, store, crop_spec, CPU)
    return trainer.methods["dgr"]


@torch.no_grad()
def _create_teacher(backbone, store):
    features = torch.zeros(len(store), backbone.vector_size)
    for rows, crops in store.iter_batches(store.usable.nonzero()[0], 16):
        features[rows] = backbone.eval()(torch.from_numpy(crops.pixels).permute(0, 3, 1, 2).float())
    return Teacher(features, store.usable)
