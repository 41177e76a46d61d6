import shutil
from dataclasses import replace
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest

from tests.data import rigs
from tests.data.rigs import load, rig
from tgs.camera import Camera
from tgs.data.capture import CameraFrames
from tgs.data.decoding import blocks, encodings
from tgs.data.decoding.blocks import MAX_ERROR
from tgs.data.decoding.encodings import StoredImages, choose_encoding, encode
from tgs.errors import TgsError
from tgs.runs.windows import with_images
from tgs.training.resident import PackedImage, ResidentImages
from tgs.training.sampler import ImageSampler


def clip(count=20, height=45, width=61, channels=3, noise=1.0, drift=0.0):
    """A square that crosses a textured wall."""
    rng = np.random.default_rng(0)
    wall = rng.integers(40, 200, (height, width, channels))
    images = wall + rng.normal(0, noise, (count, *wall.shape))
    for frame, image in enumerate(images):
        image += drift * frame
        image[2:8, 3 * frame : 3 * frame + 6] = 255
    return images.round().clip(0, 255).astype(np.uint8)


def stored(images, encoding="blocks"):
    """The reader, and the share of the raw size that it takes."""
    records = [np.frombuffer(each, np.uint8) for each in encode(encoding, images.shape, images)]
    reader = StoredImages(encoding, images.shape, lambda n: records[n].copy(), range(len(images)))
    return reader, sum(map(len, records)) / images.size


def errors(images, reader):
    return np.array([reader(index) for index in range(len(images))]) - images.astype(int)


@pytest.mark.parametrize("encoding", ["raw", "lossless", "blocks"])
@pytest.mark.parametrize("shape", [(20, 45, 61, 3), (101, 3, 17, 4), (1, 8, 8, 3)])
def test_clean_footage_is_exact_in_every_encoding(encoding, shape):
    images = clip(*shape, noise=0)
    reader, _ = stored(images, encoding)
    assert not errors(images, reader).any() and reader(-1).flags.c_contiguous


def test_noise_is_dropped_but_motion_and_drifting_light_are_kept(monkeypatch):
    images = clip(drift=1.5)
    monkeypatch.setattr(blocks, "_BATCH_BYTES", 4 * images[0].size)
    reader, share = stored(images)
    error = errors(images, reader)
    assert share < 0.2 and error.std() < 1.6 and np.abs(error.mean((1, 2))).max() < 0.3
    assert not error[images == 255].any()
    assert not errors(images, stored(images, "lossless")[0]).any()


@pytest.mark.parametrize("noise", [3, 300])
def test_the_error_is_bounded_and_alpha_is_exact_on_any_footage(noise):
    images = clip(channels=4, noise=noise, drift=-4)
    images[..., 3] = 255
    images[5, 30, 30, 3] = images[6, 16:24, 16:24, 3] = 254
    error = errors(images, stored(images)[0])
    assert np.abs(error).max() <= MAX_ERROR and not error[..., 3].any()


def test_only_long_clips_of_fixed_cameras_are_packed():
    assert choose_encoding((30, 360, 640, 3), True, False) == "blocks"
    assert choose_encoding((30, 360, 640, 3), False, False) == "raw"
    assert choose_encoding((1, 2160, 3840, 3), True, False) == "raw"


@pytest.fixture
def noisy(scene, monkeypatch):
    """The images that each of three cameras has."""
    monkeypatch.setattr(encodings, "_MIN_BYTES", 0)
    rigs.write_n3dv(scene, rig())
    images = clip(16, 36, 48)
    for video in scene.glob("*.mp4"):
        rigs.write_video(video, list(images))
    return images


def test_a_camera_is_exact_whenever_it_is_held_out_or_that_is_asked(scene, noisy):
    assert errors(noisy, load(scene).train[0].image).any()
    assert not errors(noisy, load(scene, val_cameras=("cam01",)).val[0].image).any()
    assert not errors(noisy, load(scene, exact_frames=True).train[0].image).any()
    assert errors(noisy, load(scene, test_cameras=("cam01",)).train[0].image).any()


def test_a_disk_that_fills_while_decoding_is_named(scene, noisy, monkeypatch):
    def usage(folder):
        return SimpleNamespace(free=0 if any(folder.glob("*.partial")) else 10**9)

    monkeypatch.setattr(shutil, "disk_usage", usage)
    with pytest.raises(TgsError, match=r"have filled .* --cache-dir"):
        load(scene)
    assert not list(scene.parent.glob("cache/*/*.partial"))


def test_the_device_keeps_packed_images_and_unpacks_them_as_the_host_does(backend):
    images = clip(60, 13, 61, 4, drift=-0.5)
    images[..., 3] = 255
    cameras = [Camera(61, 13, 1, 1, 0, 0, np.eye(4))] * 60
    whole = CameraFrames("", cameras, np.arange(60.0), stored(images)[0])
    window = with_images(whole, np.arange(5, 60), 5)
    sequences = [window, replace(window, image=lambda index: images[index] // 2)]
    resident = ResidentImages(sequences, 5 * images[0].size)
    for camera in 0, 1:
        for index in 0, 24, 25, 54, 0:
            fetched = resident.fetch(camera, index)
            assert isinstance(fetched, PackedImage) == (camera == 0)
            expected = images[index] // 2 if camera else whole.image(5 + index)
            np.testing.assert_array_equal(resident.pixels(camera, index, fetched).cpu(), expected)
    assert 4 < len(resident) < 8

    sampled = list(islice(ImageSampler([window], 0).images(0), len(window)))
    assert sorted(image.frame for image in sampled) == window.frames.tolist()
    for image in sampled:
        np.testing.assert_array_equal(image.pixels.cpu(), window.image(int(image.frame)))
