"""Writing images as an H.264 MP4, or as numbered PNGs, while the next ones are being drawn."""

import itertools
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from tgs.console import say
from tgs.data.decoding.parallel import core_count
from tgs.data.listing import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from tgs.errors import TgsError
from tgs.files import atomic, is_stream
from tgs.marks import Purpose, marked_png, mp4_tags
from tgs.memory import GB
from tgs.overlap import overlapped

# A player guesses the colours of an untagged video from its size. These are the values of H.273.
_BT709, _SRGB, _LIMITED_RANGE = 1, 13, 1
_ENCODER_BYTES, _HELD_BYTES = 12, 10  # a pixel: for x264's tables, and for each image under way
_HELD_BYTES_444 = 17
_LOOKAHEAD = 10  # images, in x264's veryfast preset
_THREADS_MEMORY = 2 * GB


def is_video(out: Path) -> bool:
    """Whether frames for `out` make a video, and not a folder of PNGs."""
    suffix = out.suffix.lower()
    if out.is_dir():
        return False
    if suffix == ".mp4" or is_stream(out):
        return True
    if out.exists() or suffix in {*VIDEO_SUFFIXES, *IMAGE_SUFFIXES, ".gif"}:
        raise TgsError(f"{out}: expected a name that ends in .mp4, or a folder for PNGs")
    return False


def check_video_size(path: Path, width: int, height: int) -> None:
    if (width + 128) * (height + 128) >= 2**28:  # FFmpeg's limit
        raise TgsError(f"{path}: {width}x{height} is too large for a video. Write a folder of PNGs")


def video_memory(width: int, height: int, count: int) -> int:
    """Roughly, the bytes that `write_video` holds."""
    held = min(count, _LOOKAHEAD + _encoder_threads(width, height))
    each = _HELD_BYTES_444 if width % 2 or height % 2 else _HELD_BYTES
    return (_ENCODER_BYTES + each * held) * width * height


def pngs_memory(width: int, height: int, count: int) -> int:
    """Roughly, the bytes that `write_pngs` holds."""
    return _HELD_BYTES * min(count, _threads(core_count(), width, height) + 1) * width * height


def _threads(wanted: int, width: int, height: int) -> int:
    """Each thread holds an image, so very large images get fewer."""
    return max(1, min(wanted, _THREADS_MEMORY // (_HELD_BYTES * width * height)))


def _encoder_threads(width: int, height: int) -> int:
    return _threads(core_count() * 3 // 2, width, height)  # x264's own choice


def write_video(
    path: Path,
    images: Iterable[np.ndarray],
    fps: float,
    crf: int = 18,
    purpose: Purpose | None = None,
) -> None:
    """Encode uint8 [H, W, 3] images of one size. An image must not change once it is given.

    A lower `crf` is a higher quality. The file appears only when it is complete.
    """
    import av  # slow to import, as is imageio, and a command needs only one

    (height, width), images = _size_of_first(path, images)
    try:
        with (
            atomic(path.absolute()) as scratch,
            av.open(str(scratch), "w", "mp4", options={"movflags": "+faststart"}) as container,
        ):
            container.metadata.update(mp4_tags(purpose) if purpose else {})
            stream = _add_stream(container, width, height, fps, crf)

            def convert(image: np.ndarray) -> av.VideoFrame:
                frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "rgb24")
                return frame.reformat(
                    format=stream.codec_context.pix_fmt,
                    dst_colorspace="ITU709",
                    dst_color_range="MPEG",
                )

            frames = overlapped(convert, images, threads=2)
            for packets in overlapped(stream.encode, frames, threads=1):
                container.mux(packets)
            container.mux(stream.encode())
    except av.FFmpegError as error:
        if isinstance(error, MemoryError | BrokenPipeError):
            raise
        raise TgsError(f"{path}: cannot write {width}x{height} video: {error.strerror}") from error


def _add_stream(container: Any, width: int, height: int, fps: float, crf: int) -> Any:
    rate = Fraction(fps).limit_denominator(1001)
    stream = container.add_stream("libx264", rate, {"crf": str(crf), "preset": "veryfast"})
    codec = stream.codec_context
    codec.width, codec.height, codec.pix_fmt = width, height, "yuv420p"
    if width % 2 or height % 2:
        codec.pix_fmt = "yuv444p"
        say(f"{width}x{height} needs 4:4:4 video. For QuickTime and Safari, make both sides even")
    codec.colorspace, codec.color_primaries, codec.color_trc = _BT709, _BT709, _SRGB
    codec.color_range = _LIMITED_RANGE
    codec.thread_type, codec.thread_count = "FRAME", _encoder_threads(width, height)
    return stream


def write_pngs(folder: Path, images: Iterable[np.ndarray]) -> None:
    """Write rendered uint8 [H, W, 3] images of one size as 000000.png, 000001.png and so on."""
    import imageio.v3 as iio

    def write(numbered: tuple[int, np.ndarray]) -> None:
        index, image = numbered
        try:  # OpenCV's encoder is twice as fast as Pillow's.
            encoded = iio.imwrite("<bytes>", image, plugin="opencv", extension=".png")
        except OSError as error:  # OpenCV hides the cause.
            cause = "too little memory, or no room in the temporary folder"
            raise TgsError(f"{folder / png_name(index)} cannot be encoded: {cause}") from error
        with atomic(folder / png_name(index)) as scratch:
            scratch.write_bytes(marked_png(encoded, Purpose.RENDERED_FRAME))

    (height, width), images = _size_of_first(folder, images)
    for _ in overlapped(write, enumerate(images), _threads(core_count(), width, height)):
        pass


def png_name(index: int) -> str:
    return f"{index:06}.png"


def _size_of_first(
    path: Path, images: Iterable[np.ndarray]
) -> tuple[tuple[int, ...], Iterable[np.ndarray]]:
    """(height, width), and all the images again."""
    images = iter(images)
    first = next(images, None)
    if first is None:
        raise TgsError(f"{path}: there is no frame to write")
    return first.shape[:2], itertools.chain([first], images)
