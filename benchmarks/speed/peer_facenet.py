"""facenet-pytorch, used as in its guide. `python peer_facenet.py WEIGHTS A B` prints a cosine."""

import sys
from collections.abc import Sequence
from functools import partial
from itertools import batched
from pathlib import Path

import torch
from facenet_pytorch import MTCNN, InceptionResnetV1, ONet, PNet, RNet
from facenet_pytorch.models import mtcnn
from PIL import Image

from veilmatch.backbones.weights import read_state
from veilmatch.io.facenet_files import find_facenet_pytorch_directory


def _load_stage(stage_class: type[torch.nn.Module]) -> torch.nn.Module:
    stage = stage_class(pretrained=False)
    file = find_facenet_pytorch_directory() / "data" / f"{stage_class.__name__.lower()}.pt"
    stage.load_state_dict(read_state(file))
    return stage


# The package's loader fails: PyTorch does not read this legacy format with `weights_only`.
mtcnn.PNet, mtcnn.RNet, mtcnn.ONet = (partial(_load_stage, each) for each in (PNet, RNet, ONet))


class FacenetPytorch:
    name = "facenet-pytorch"

    def __init__(self, weights_file: Path, batch_size: int = 16) -> None:
        self.batch_size = batch_size
        self.mtcnn = MTCNN()
        self.resnet = InceptionResnetV1().eval()
        state = read_state(weights_file)
        self.resnet.load_state_dict({k: v for k, v in state.items() if not k.startswith("logits")})

    @torch.no_grad()
    def embed_images(self, files: Sequence[Path]) -> torch.Tensor:
        """Return an embedding for each image that has a face. All images must have one size."""
        vectors = [torch.empty(0, 512)]
        for batch in batched(files, self.batch_size, strict=False):
            images = [Image.open(file).convert("RGB") for file in batch]
            # `MTCNN.forward` fails on a batch in which an image has no face.
            boxes, _ = self.mtcnn.detect(images)
            faces = [face for face in self.mtcnn.extract(images, boxes, None) if face is not None]
            if faces:
                vectors.append(self.resnet(torch.stack(faces)))
        return torch.cat(vectors)


if __name__ == "__main__":
    weights_file, *image_files = map(Path, sys.argv[1:])
    first, second = FacenetPytorch(weights_file).embed_images(image_files)
    print(float(first @ second))
