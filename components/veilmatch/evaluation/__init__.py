"""Biometric error rates, test protocols and threshold calibration."""
