"""Fast average pooling of large single-channel images, for which PyTorch's kernel is slow."""

from torch import Tensor, nn
from torch.nn import functional as F


class ImagePool(nn.AvgPool2d):
    """Equals `nn.AvgPool2d` up to rounding error."""

    def __init__(self, rows: int, columns: int) -> None:
        super().__init__((rows, columns))
        self.rows, self.columns = rows, columns

    def forward(self, input: Tensor) -> Tensor:
        if input.shape[1] > 1 or input.shape[2] % self.rows or input.shape[3] % self.columns:
            return super().forward(input)
        return average_pool(input, (input.shape[2] // self.rows, input.shape[3] // self.columns))


def average_pool(image_B1HW: Tensor, size: tuple[int, ...]) -> Tensor:
    """Compute `F.adaptive_avg_pool2d`, reducing rows first, which is ten times faster."""
    if image_B1HW.shape[2] % size[0] == 0:
        image_B1HW = image_B1HW.unflatten(2, (size[0], -1)).mean(3)
    if image_B1HW.shape[2:] == size:
        return image_B1HW
    return F.adaptive_avg_pool2d(image_B1HW, (size[0], size[1]))
