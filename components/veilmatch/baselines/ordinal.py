"""Ordinal measures (Sun and Tan, 2009): the sign of multi-lobe differential filters."""

# Axes: B images, C filters, H rings, W columns, F frequencies.

import torch

from veilmatch.baselines.bit_codes import BitCodeMethod, BitCodes, extract_rings
from veilmatch.core.crop import CropBatch

RING_COUNT = 16
LOBE_SIGMA = 1.7 / 256  # of a Gaussian lobe, as a fraction of the circle
# Each filter's lobes, as (offset along the circle, weight). The weights sum to zero.
DILOBE = ((-2.5 / 256, 1), (2.5 / 256, -1))
TRILOBE = ((-5 / 256, -1), (0, 2), (5 / 256, -1))
MIN_CONTRAST = 1e-2  # gray levels; equal patches have no order


class OrdinalMeasures(BitCodeMethod[BitCodes]):
    def encode(self, crops: CropBatch) -> BitCodes:
        rings_BHW, valid_BHW = extract_rings(crops, RING_COUNT)
        columns = rings_BHW.shape[-1]
        # Filtering in the frequency domain is circular, and allows subpixel lobe offsets.
        radians_F = 2 * torch.pi * torch.arange(columns // 2 + 1, device=rings_BHW.device)
        lobe_F = torch.exp(-0.5 * (radians_F * LOBE_SIGMA) ** 2)
        filters_CF = torch.stack(
            [
                lobe_F * sum(weight * torch.exp(1j * radians_F * shift) for shift, weight in lobes)
                for lobes in (DILOBE, TRILOBE)
            ]
        )
        spectrum_B1HF = torch.fft.rfft(rings_BHW)[:, None]
        contrast_BCHW = torch.fft.irfft(spectrum_B1HF * filters_CF[:, None], n=columns)
        return BitCodes(contrast_BCHW > 0, valid_BHW & (contrast_BCHW.abs().amax(1) > MIN_CONTRAST))
