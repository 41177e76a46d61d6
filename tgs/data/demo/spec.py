"""The demo's size, as `--data demo:cameras=21,frames=300,size=1352x1014` gives it."""

import re
from dataclasses import dataclass

from tgs import limits
from tgs.errors import TgsError

_SETTING = re.compile(r"(cameras|frames)=([1-9]\d{0,8})|size=(\d{1,9})x(\d{1,9})")


@dataclass(frozen=True)
class DemoSpec:
    cameras: int = 12
    frames: int = 90
    width: int = 320
    height: int = 240


def parse_spec(data: str) -> DemoSpec:
    values: dict[str, int] = {}
    for setting in filter(None, data.partition(":")[2].lower().replace(" ", "").split(",")):
        match = _SETTING.fullmatch(setting)
        if not match:
            raise TgsError(
                f"--data {data}: cannot read {setting!r}. "
                "Write, for example, demo:cameras=21,frames=300,size=1352x1014"
            )
        name, count, width, height = match.groups()
        values |= {name: int(count)} if name else {"width": int(width), "height": int(height)}
    spec = DemoSpec(**values)
    limits.check_count(spec.cameras, limits.MAX_CAMERAS, "cameras", data)
    limits.check_count(spec.frames, limits.MAX_FRAMES, "frames", data)
    limits.check_image_size(spec.width, spec.height, data)
    return spec
