"""From a decoded video frame to 8-bit RGB, by the frame's own matrix and range.

A frame that states neither is BT.601 in limited range, as in FFmpeg and OpenCV, which made the
images that published scores are measured on.
"""

from typing import Any

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange, Interpolation, VideoReformatter

from tgs.data.footage import Size, resize

# Without the last two, swscale is about one level too dark.
_EXACT_AREA = Interpolation.AREA | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
_BT601, _BT709 = (0.299, 0.114), (0.2126, 0.0722)
_LUMA_WEIGHTS = {1: _BT709, 2: _BT601, 5: _BT601, 6: _BT601}
"""Of red and blue, by the matrix's code in H.273."""


def has_alpha(frame: av.VideoFrame) -> bool:
    return any(component.is_alpha for component in frame.format.components)


def to_rgb(frame: av.VideoFrame, size: Size, converter: VideoReformatter) -> np.ndarray:
    """uint8 RGB or RGBA, downscaled by area."""
    is_halved = (frame.width, frame.height) == (2 * size[0], 2 * size[1])
    if is_halved and frame.format.name == "yuv420p" and frame.colorspace in _LUMA_WEIGHTS:
        return _halved(frame, size)
    width, height = (frame.width, frame.height) if has_alpha(frame) else size
    converted = converter.reformat(
        frame,
        width,
        height,
        "rgba" if has_alpha(frame) else "rgb24",
        interpolation=_EXACT_AREA,
        src_color_range=frame.color_range,
        threads=1,
    )
    return resize(converted.to_ndarray(), size)


def _halved(frame: av.VideoFrame, size: Size) -> np.ndarray:
    """The usual case, several times faster than swscale: chroma already has the size wanted."""
    luma, *chroma = map(_samples, frame.planes)
    red, blue = _LUMA_WEIGHTS[frame.colorspace]
    weights = np.array([red, 1 - red - blue, blue])
    # Y = w·RGB, Cb = (B − Y) / 2(1 − w_b), Cr = (R − Y) / 2(1 − w_r)
    encode = np.array(
        [weights, ((0, 0, 1) - weights) / (2 - 2 * blue), ((1, 0, 0) - weights) / (2 - 2 * red)]
    )
    is_full = frame.color_range == ColorRange.JPEG
    black, levels = (0, (255, 255, 255)) if is_full else (16, (219, 224, 224))
    decode = np.linalg.inv(encode) * 255 / levels
    zero = black + 1 / 8, 128, 128  # Rounding the mean of four pixels adds an eighth on average.
    planes = cv2.merge([resize(luma, size), *chroma])
    return cv2.transform(planes, np.column_stack([decode, -decode @ zero]))


def _samples(plane: Any) -> np.ndarray:
    """An 8-bit plane, without its padding."""
    return np.frombuffer(plane, np.uint8).reshape(-1, plane.line_size)[
        : plane.height, : plane.width
    ]
