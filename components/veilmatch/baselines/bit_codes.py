"""Binary iris codes, matched by masked Hamming distance over circular shifts."""

# Axes: B images, P probes, G gallery, C bits per position, H rows, W columns, R flattened rows,
# F frequencies, S shifts.

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from veilmatch.core.batch import ArrayBatch
from veilmatch.core.crop import CropBatch, CropSpec
from veilmatch.method import Method

MAX_ROTATION = 1 / 16  # fraction of a full circle, in each direction: 22.5°
MIN_OVERLAP = 0.1  # fraction of positions valid in both codes; below it, the score is -inf
BLOCK_SIZE = 192


@dataclass(frozen=True, eq=False)
class BitCodes(ArrayBatch):
    bits: Tensor  # (images, bits per position, rows, columns), bool
    valid: Tensor  # (images, rows, columns), bool


class BitCodeMethod[T: BitCodes](Method[T]):
    """The score is 1 minus the masked fractional Hamming distance at the best shift."""

    def __init__(self, crop_spec: CropSpec) -> None:
        super().__init__()
        self.crop_spec = crop_spec

    def get_max_shift(self, columns: int) -> int:
        return round(MAX_ROTATION * columns) if self.crop_spec.wraps else 0

    def score(self, probes: T, gallery: T) -> Tensor:
        _, depth, rows, columns = probes.bits.shape
        products = ShiftedProducts(columns, self.get_max_shift(columns), probes.bits.device)

        def compute_spectra(codes: T) -> tuple[Tensor, Tensor]:
            signs_BCHW = (2.0 * codes.bits - 1) * codes.valid[:, None]
            transform = products.compute_spectrum
            return transform(signs_BCHW.flatten(1, 2)), transform(codes.valid)

        scores_PG = torch.empty(len(probes), len(gallery), device=probes.bits.device)
        for top in range(0, len(probes), BLOCK_SIZE):
            probe_signs, probe_valid = compute_spectra(probes[top : top + BLOCK_SIZE])
            for left in range(0, len(gallery), BLOCK_SIZE):
                gallery_signs, gallery_valid = compute_spectra(gallery[left : left + BLOCK_SIZE])
                # Both are integer counts, so rounding makes them exact.
                correlation_SPG = products(probe_signs, gallery_signs).round()
                overlap_SPG = products(probe_valid, gallery_valid).round()
                agreement_SPG = 0.5 + correlation_SPG / (2 * depth * overlap_SPG)
                agreement_SPG.masked_fill_(overlap_SPG < MIN_OVERLAP * rows * columns, -torch.inf)
                scores_PG[top:, left:][:BLOCK_SIZE, :BLOCK_SIZE] = agreement_SPG.amax(0)
        return scores_PG


class ShiftedProducts:
    """Dot products of all pairs of maps, at each circular shift of their columns.

    This is circular cross-correlation by FFT, evaluated only at the required shifts.
    """

    def __init__(self, columns: int, max_shift: int, device: torch.device) -> None:
        shifts_S = torch.arange(-max_shift, max_shift + 1, device=device)
        cycles_F = torch.arange(columns // 2 + 1, device=device)
        # The real FFT omits conjugate frequencies, so all but DC and Nyquist count twice.
        weight_F = torch.where(2 * cycles_F % columns == 0, 1.0, 2.0) / columns
        phase_SF = (torch.outer(shifts_S, cycles_F) % columns) * (2 * torch.pi / columns)
        self.inverse_SF = weight_F * torch.exp(1j * phase_SF)

    @staticmethod
    def compute_spectrum(maps_BRW: Tensor) -> Tensor:
        spectrum_FBR: Tensor = torch.fft.rfft(maps_BRW.float()).permute(2, 0, 1).contiguous()
        return spectrum_FBR

    def __call__(self, probes_FPR: Tensor, gallery_FGR: Tensor) -> Tensor:
        return torch.tensordot(self.inverse_SF, probes_FPR @ gallery_FGR.mH, dims=1).real


def extract_rings(crops: CropBatch, rows: int) -> tuple[Tensor, Tensor]:
    """Return grayscale rings of shape (images, `rows`, columns), and their validity mask.

    Invalid pixels take their row's mean, so that filters do not respond to an eyelid's edge.
    """
    gray_BHW, weight_BHW = crops.pixels.float().mean(-1), crops.valid.float()
    row_mean_BH1 = (gray_BHW * weight_BHW).sum(-1, keepdim=True)
    row_mean_BH1 /= weight_BHW.sum(-1, keepdim=True).clamp(min=1)
    mean_B11 = (gray_BHW * weight_BHW).sum((1, 2), keepdim=True)
    mean_B11 /= weight_BHW.sum((1, 2), keepdim=True).clamp(min=1)
    fill_BH1 = row_mean_BH1.where(crops.valid.any(-1, keepdim=True), mean_B11)
    size = rows, gray_BHW.shape[-1]
    rings_BHW = F.adaptive_avg_pool2d(gray_BHW.where(crops.valid, fill_BH1), size)
    return rings_BHW, F.adaptive_avg_pool2d(weight_BHW, size) > 0.5
