"""Linear discriminant analysis (LDA) at each node. Its closed form needs few images per identity.

Axes: B images, N nodes, C channels, P principal components, D a node's width, I identities.
"""

import torch
from torch import Tensor, nn

PCA_COMPONENTS = 224
SHRINKAGE = 0.15  # the fraction of the mean variance that is added to the within-class variances


class NodeLda(nn.Module):
    mean_NC: Tensor
    projection_NCD: Tensor

    def __init__(self, node_count: int, channels: int, node_size: int) -> None:
        super().__init__()
        self.register_buffer("mean_NC", torch.zeros(node_count, channels))
        identity_CD = torch.eye(channels, node_size)
        self.register_buffer("projection_NCD", identity_CD.repeat(node_count, 1, 1))

    def forward(self, samples_BNC: Tensor) -> Tensor:
        return ((samples_BNC - self.mean_NC).transpose(0, 1) @ self.projection_NCD).transpose(0, 1)

    @torch.no_grad()
    def fit(self, samples_BNC: Tensor, labels_B: Tensor) -> None:
        """Fit the projections. `labels_B` numbers the identities from 0, with no gaps."""
        counts_I = labels_B.bincount()
        # The root keeps identities with many images from dominating.
        weight_B1 = counts_I[labels_B, None].float().rsqrt()
        degrees_of_freedom = (weight_B1[:, 0] * (1 - 1 / counts_I[labels_B])).sum().clamp(min=1)
        node_size = self.projection_NCD.shape[2]
        for node, values_BC in enumerate(samples_BNC.unbind(1)):
            self.mean_NC[node] = (weight_B1 * values_BC).sum(0) / weight_B1.sum()
            centered_BC = values_BC - self.mean_NC[node]
            pca_CP = _get_top_eigenvectors(_compute_scatter(centered_BC, weight_B1), PCA_COMPONENTS)
            values_BP = centered_BC @ pca_CP
            sums_IP = values_BP.new_zeros(len(counts_I), values_BP.shape[1])
            means_IP = sums_IP.index_add(0, labels_B, values_BP) / counts_I[:, None]
            total_PP = _compute_scatter(values_BP, weight_B1) / weight_B1.sum()
            within_PP = _compute_scatter(values_BP - means_IP[labels_B], weight_B1)
            variances_P, basis_PP = torch.linalg.eigh(within_PP / degrees_of_freedom)
            whiten_PP = basis_PP * (variances_P + SHRINKAGE * total_PP.diag().mean() + 1e-9).rsqrt()
            lda_PD = _get_top_eigenvectors(whiten_PP.T @ total_PP @ whiten_PP, node_size)
            self.projection_NCD[node] = 0
            self.projection_NCD[node, :, : lda_PD.shape[1]] = pca_CP @ whiten_PP @ lda_PD


def _compute_scatter(values_BC: Tensor, weight_B1: Tensor) -> Tensor:
    return (values_BC * weight_B1).T @ values_BC


def _get_top_eigenvectors(scatter_CC: Tensor, count: int) -> Tensor:
    return torch.linalg.eigh(scatter_CC).eigenvectors.flip(1)[:, :count]
