import av
import imageio.v3 as iio
import numpy as np
import pytest

from tgs.data.writing import write_pngs, write_video
from tgs.errors import TgsError

COLORS = np.uint8(
    [(255, 0, 0), (0, 200, 0), (0, 0, 255), (0, 0, 0), (255, 255, 255), (90, 40, 170)]
)


def plain_frames(width=64, height=48):
    return (np.broadcast_to(color, (height, width, 3)) for color in COLORS)


def test_video_is_tagged_bt709_and_holds_its_values(tmp_path):
    path = tmp_path / "é: a.mp4"
    write_video(path, plain_frames(), 30000 / 1001)
    with av.open(path) as video:
        stream = video.streams.video[0]
        codec = stream.codec_context
        assert (codec.name, codec.pix_fmt) == ("h264", "yuv420p")
        assert (codec.colorspace, codec.color_primaries, codec.color_range) == (1, 1, 1)
        assert stream.average_rate * 1001 == 30000
        stored = [[bytes(plane)[0] for plane in frame.planes] for frame in video.decode()]
    red, green, blue = COLORS.T / 255
    luma = 0.2126 * red + 0.7152 * green + 0.0722 * blue
    expected = [
        16 + 219 * luma,
        128 + 224 * (blue - luma) / 1.8556,
        128 + 224 * (red - luma) / 1.5748,
    ]
    np.testing.assert_allclose(stored, np.transpose(expected), atol=1.5)
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")  # streams at once


@pytest.mark.parametrize(("width", "height"), [(65, 49), (64, 1), (1, 1), (2, 2)])
def test_video_keeps_its_size(tmp_path, width, height):
    write_video(tmp_path / "a.mp4", plain_frames(width, height), 24)
    with av.open(tmp_path / "a.mp4") as video:
        frames = np.array([frame.to_ndarray(format="rgb24") for frame in video.decode()])
    np.testing.assert_allclose(frames, list(plain_frames(width, height)), atol=4)


def test_a_failure_keeps_the_old_file(tmp_path):
    def failing():
        yield from plain_frames()
        raise KeyboardInterrupt

    path = tmp_path / "a.mp4"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_video(path, failing(), 30)
    with pytest.raises(TgsError, match="no frame"):
        write_video(path, [], 30)
    with pytest.raises(TgsError, match="cannot write 20000x2"):
        write_video(path, plain_frames(20000, 2), 30)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


def test_pngs_sort_in_frame_order(tmp_path):
    write_pngs(tmp_path / "é", plain_frames())
    read = [iio.imread(path) for path in sorted((tmp_path / "é").iterdir())]
    assert np.array_equal(read, list(plain_frames()))
