"""From a folder of videos to `sparse/0` and `sync.json` beside them."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image

from tgs.console import say
from tgs.data.calibration.poses import is_flat, reconstruct
from tgs.data.calibration.sound import read_sound, sound_offsets
from tgs.data.extras import import_pycolmap
from tgs.data.listing import find, videos_in
from tgs.data.parallel import map_parallel
from tgs.data.sources import by_name
from tgs.data.timeline import SYNC_FILE, read_offsets
from tgs.data.video import Video
from tgs.errors import TgsError
from tgs.files import write_json

_MAX_SIDE = 1600
"""Features are found in frames no larger."""
_MAX_MOMENTS = 100


def calibrate(folder: Path, moments: int, lens: str, same_lens: bool, overwrite: bool) -> None:
    videos, target = _videos(folder), folder / "sparse" / "0"
    if not 1 <= moments <= _MAX_MOMENTS:
        raise TgsError(f"--moments must be 1 to {_MAX_MOMENTS}, not {moments}")
    if target.exists() and not overwrite:
        raise TgsError(f"{target} holds a calibration already. --overwrite replaces it")
    import_pycolmap("Calibrating")
    shapes = set(map_parallel(lambda v: (v.header.size, v.header.turns[0] % 2), [*videos.values()]))
    if same_lens and len(shapes) > 1:
        raise TgsError(f"--same-lens needs videos of one size, and those in {folder} differ")

    with tempfile.TemporaryDirectory(prefix=".calibrating-", dir=folder) as name:
        scratch = Path(name)
        sync = find([folder], SYNC_FILE)
        offsets = read_offsets(sync, list(videos)) if sync else _measure_offsets(videos)
        stills = _write_moments(videos, offsets, moments, scratch)
        say(f"Placing {len(videos)} cameras from {len(stills)} of each one's frames")
        model = reconstruct(stills, lens, same_lens)
        images = model.images.values() if model else []
        placed = {Path(image.name).stem for image in images if image.has_pose}
        lost = [name for name in videos if name not in placed]
        if 2 * len(placed) <= len(videos):
            raise TgsError(
                f"only {len(placed)} of the {len(videos)} cameras in {folder} could be placed; "
                f"not {', '.join(lost)}. Neighbouring views must overlap widely and show texture. "
                "More --moments, or --same-lens, may help"
            )
        (scratch / "model").mkdir()
        model.write(scratch / "model")
        target.parent.mkdir(exist_ok=True)
        if target.exists():
            target.rename(scratch / "replaced")
        (scratch / "model").rename(target)
    if offsets and not sync:
        write_json(folder / SYNC_FILE, offsets)

    print(
        f"Placed {len(placed)} of {len(videos)} cameras, with {model.num_points3D():,} points and "
        f"a mean error of {model.compute_mean_reprojection_error():.2f} px, in {target}"
    )
    if lost:
        print(f"Could not place, so training will leave out: {', '.join(lost)}")
    if is_flat(model):
        say("warning: nearly all matches lie in one plane, so focal lengths may be far off.")


def _videos(folder: Path) -> dict[str, Video]:
    if not folder.is_dir():
        raise TgsError(f"{folder} is not a folder")
    paths = by_name(videos_in(find([folder], "videos") or folder))
    videos = {name: Video(path) for name, path in paths.items()}
    if len(videos) < 2:
        raise TgsError(f"calibrating takes two videos or more, and {folder} has {len(videos)}")
    return videos


def _measure_offsets(videos: Mapping[str, Video]) -> dict[str, float]:
    """Seconds for every video, or for none if the sound tells nothing."""
    sounds = dict(zip(videos, map_parallel(read_sound, list(videos.values())), strict=True))
    found = sound_offsets({name: sound for name, sound in sounds.items() if sound is not None})
    if not found:
        say("The videos have no sound in common, so they are taken to start together.")
        return {}
    say("Time offsets: " + ", ".join(f"{name} {s:.3f} s" for name, s in found.items()))
    if deaf := [name for name in videos if name not in found]:
        say(f"warning: the sound gives no offset for {', '.join(deaf)}. Set it in {SYNC_FILE}.")
    return {name: round(found.get(name, 0.0), 4) for name in videos}


def _write_moments(
    videos: Mapping[str, Video], offsets: Mapping[str, float], count: int, scratch: Path
) -> list[Path]:
    """Upright frames at moments spread over the common span: a folder for each moment."""
    times = {name: video.frames(1) - offsets.get(name, 0) for name, video in videos.items()}
    start, stop = max(own[0] for own in times.values()), min(own[-1] for own in times.values())
    count = min(count, *(max(1, ((own >= start) & (own <= stop)).sum()) for own in times.values()))
    # Not the very ends, where a hand may still be on a camera.
    moments = start + (stop - start) * (np.arange(count) + 0.5) / count
    folders = [scratch / str(number) for number in range(count)]

    def write(name: str) -> None:
        video = videos[name]
        width, height = video.header.size
        scale = min(1, _MAX_SIDE / max(width, height))
        for moment, folder in zip(moments, folders, strict=True):
            index = int(np.abs(times[name] - moment).argmin())
            frame = next(video.read([index], (round(width * scale), round(height * scale))))
            folder.mkdir(exist_ok=True)
            upright = np.rot90(frame[..., :3], video.header.turns[0])
            Image.fromarray(upright).save(folder / f"{name}.png", compress_level=1)

    map_parallel(write, list(videos))
    return folders
