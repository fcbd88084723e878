"""The encoder of an imported recognizer in PyTorch, for GPUs and for export.

Axes: B images, C channels, H and W a size, P positions, N nodes, K a region's positions, D a width.
"""

from pathlib import Path

import onnx
import torch
from torch import Tensor
from torch.nn import functional as F

from veilmatch.backbones.onnx_network import read_simplified_graph
from veilmatch.core.config import DgrConfig
from veilmatch.core.crop import CropSpec
from veilmatch.core.template import Template
from veilmatch.graph.encoder import DgrEncoder
from veilmatch.matching.normalization import CONDITIONS
from veilmatch.pretrained.region_nodes import create_region_projection
from veilmatch.pretrained.versions import GRID_SIZE, NODE_SIZE


class RegionEncoder(DgrEncoder):
    """Its nodes are those of `pretrained.region_nodes`."""

    positions_NK: Tensor
    projection: Tensor

    def __init__(self, design: DgrConfig, crop_spec: CropSpec, model_id: str, file: Path) -> None:
        from onnx2torch import convert  # slow to import

        super().__init__(design, crop_spec, model_id)
        graph = read_simplified_graph(file)
        extractor = onnx.utils.Extractor(onnx.shape_inference.infer_shapes(graph.model))
        outputs = [graph.last_map.name, graph.embedding.name]
        self.head = convert(extractor.extract_model([graph.feature_map.name], outputs))
        positions_NK, projection = create_region_projection(graph, GRID_SIZE, NODE_SIZE)
        self.register_buffer("positions_NK", torch.tensor(positions_NK))
        self.register_buffer("projection", torch.tensor(projection))

    def forward(self, pixels_BHWC: Tensor) -> Template:
        map_BCHW = self.backbone.trunk(pixels_BHWC.permute(0, 3, 1, 2).float())
        last_BCHW, raw_BD = self.head(map_BCHW)
        regions_BNKC = last_BCHW.flatten(2).transpose(1, 2)[:, self.positions_NK]
        nodes_BND = (regions_BNKC.flatten(2).transpose(0, 1) @ self.projection).transpose(0, 1)
        norms_BN = nodes_BND.norm(dim=-1)
        conditions_BK = norms_BN.new_ones(norms_BN.shape[0], len(CONDITIONS)) / len(CONDITIONS)
        return Template(
            F.normalize(raw_BD.flatten(1))[:, None],
            F.normalize(nodes_BND, dim=-1)[:, None],
            self.locator.grid_N2.repeat(norms_BN.shape[0], 1, 1, 1),
            torch.ones_like(norms_BN)[:, None],
            conditions_BK,
            conditions_BK[..., None][..., :0],
            self.model_id,
            norms=norms_BN,
            texture=self.pool_texture(map_BCHW),
        )
