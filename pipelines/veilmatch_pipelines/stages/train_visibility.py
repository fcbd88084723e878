"""Trains the occlusion segmenter, which stays frozen during tuning and training."""

from veilmatch_pipelines.params.schema import Params
from veilmatch_pipelines.workspace import outputs


def run(params: Params) -> None:
    outputs.create_directory(outputs.VISIBILITY.parent)
    if not (params.train.enabled and params.graph.visibility):
        return  # before PyTorch is imported
    from veilmatch.backbones.weights import save_weights
    from veilmatch.data.shards import CropStore
    from veilmatch.device import get_default_device
    from veilmatch.training.segmenter import train_segmenter

    store = CropStore.open(outputs.CROPS / "train")
    network = train_segmenter(
        store, params.crop_spec, params.visibility, params.seed, get_default_device()
    )
    save_weights(network, outputs.VISIBILITY)
