"""Masek's (2003) iris code: the phase of a 1-D log-Gabor filter along each ring."""

# Axes: B images, H rings, W columns, F frequencies.

import math

import torch

from veilmatch.baselines.bit_codes import BitCodeMethod, BitCodes, extract_rings
from veilmatch.core.crop import CropBatch

RING_COUNT = 20
CENTER_FREQUENCY = 240 / 18  # cycles per ring; Masek's wavelength is 18 of 240 columns
BANDWIDTH = 0.5  # Masek's sigma over f
MIN_AMPLITUDE = 1e-2  # gray levels; a constant ring has no phase


class LogGabor(BitCodeMethod[BitCodes]):
    def encode(self, crops: CropBatch) -> BitCodes:
        rings_BHW, valid_BHW = extract_rings(crops, RING_COUNT)
        columns = rings_BHW.shape[-1]
        cycles_F = torch.arange(columns // 2 + 1, device=rings_BHW.device)
        log_ratio_F = torch.log(cycles_F / CENTER_FREQUENCY)
        gain_F = torch.exp(-(log_ratio_F**2) / (2 * math.log(BANDWIDTH) ** 2))
        # With no negative frequencies, the response holds the even and the odd filter at once.
        response_BHW = torch.fft.ifft(torch.fft.rfft(rings_BHW) * gain_F, n=columns)
        bits = torch.stack([response_BHW.real > 0, response_BHW.imag > 0], dim=1)
        return BitCodes(bits, valid_BHW & (response_BHW.abs() > MIN_AMPLITUDE))
