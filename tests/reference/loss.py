"""The image loss in plain torch."""

import torch


def ssim_map(x, y):
    """Of [H, W, C] images, with an 11 × 11 Gaussian window and zeros beyond the edges."""
    bell = torch.exp(-((torch.arange(11).to(x) - 5) ** 2) / (2 * 1.5**2))
    window = torch.outer(bell, bell) / bell.sum() ** 2

    def mean(image):
        planes = image.permute(2, 0, 1)[:, None]
        return torch.nn.functional.conv2d(planes, window[None, None], padding=5)[:, 0].permute(
            1, 2, 0
        )

    mean_x, mean_y = mean(x), mean(y)
    variances = mean(x * x) - mean_x**2 + mean(y * y) - mean_y**2
    covariance = mean(x * y) - mean_x * mean_y
    luminance = (2 * mean_x * mean_y + 0.01**2) / (mean_x**2 + mean_y**2 + 0.01**2)
    return luminance * (2 * covariance + 0.03**2) / (variances + 0.03**2)


def image_loss(render, truth, weight=1.0, ssim_weight=0.2):
    x, y = render * weight, truth * weight
    return ((1 - ssim_weight) * (x - y).abs() + ssim_weight * weight * (1 - ssim_map(x, y))).mean()
