"""Samplers, augmentation, losses, the training loop and the fitting of statistics."""
