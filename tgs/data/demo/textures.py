"""The demo's surfaces, painted at any resolution with no detail finer than a few centimetres."""

from collections.abc import Sequence

import cv2
import numpy as np

Color = tuple[int, int, int]

CREAM, INK = (250, 240, 218), (38, 50, 78)
CORAL, GOLD, TEAL, BLUE = (238, 96, 76), (252, 196, 70), (44, 166, 154), (64, 122, 204)


class Canvas:
    """A surface `width` by `height` metres, with x and y measured from its middle."""

    def __init__(self, width: float, height: float, texels_per_metre: float) -> None:
        self.width, self.height = width, height
        columns, rows = (max(2, round(side * texels_per_metre)) for side in (width, height))
        self.x = np.linspace(-width / 2, width / 2, columns, dtype=np.float32)[None]
        self.y = np.linspace(-height / 2, height / 2, rows, dtype=np.float32)[:, None]
        self.softness = max(0.014, 1.5 / texels_per_metre)
        self.rgb = np.zeros((3, rows, columns), np.float32)

    def noise(self, seed: int, across: float, down: float | None = None) -> np.ndarray:
        """Smooth noise of about unit spread, in blobs of that size. It wraps around in x."""
        cells = int(self.height / (down or across)) + 2, int(self.width / across) + 1
        lattice = np.random.default_rng(seed).standard_normal(cells, np.float32)
        x = (self.x / self.width + 0.5) * cells[1]
        y = (self.y / self.height + 0.5) * (cells[0] - 1)
        grid = np.dstack(np.broadcast_arrays(x, y))
        smooth = cv2.remap(lattice, grid, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_WRAP)
        return smooth * min(1.0, min(across, down or across) / self.softness)

    def box(self, x: float, y: float, half_width: float, half_height: float) -> np.ndarray:
        """The signed distance to a rectangle, negative inside."""
        return np.maximum(abs(self.x - x) - half_width, abs(self.y - y) - half_height)

    def disc(self, x: float, y: float, radius: float) -> np.ndarray:
        return np.hypot(self.x - x, self.y - y) - radius

    def fill(self, color: Color, distance: np.ndarray | float = -np.inf) -> None:
        """Paint where a signed distance is negative."""
        cover = np.clip(np.float32(0.5) - distance / (2 * self.softness), 0, 1)
        self.rgb += (np.array(color, np.float32)[:, None, None] - self.rgb) * cover

    def stripes(self, colors: Sequence[Color], position: np.ndarray, width: float) -> None:
        period = width * len(colors)
        self.fill(colors[0])
        for index, color in enumerate(colors[1:], 1):
            self.fill(color, abs((position - index * width) % period - period / 2) - width / 2)

    def brighten(self, amount: np.ndarray) -> None:
        self.rgb *= 1 + amount

    def shade_edges(self) -> None:
        """The light that a room's corners lose."""
        self.brighten(-0.25 * np.exp(4 * self.box(0, 0, self.width / 2, self.height / 2)))

    def texels(self) -> np.ndarray:
        """[rows, columns] int32, as the ray tracer packs colours."""
        red, green, blue = np.clip(self.rgb + 0.5, 0, 255).astype(np.int32)
        return red | green << 8 | blue << 16


def wall(canvas: Canvas) -> None:
    """Mottled plaster above wooden panels."""
    floor = canvas.height / 2
    canvas.fill((232, 216, 190))
    canvas.fill((70, 128, 132), floor - 0.85 - canvas.y)
    canvas.fill(
        (52, 102, 108), np.maximum(floor - 0.85 - canvas.y, abs(canvas.x % 0.6 - 0.3) - 0.02)
    )
    for height in (0.05, 0.85):
        canvas.fill(CREAM, abs(canvas.y - floor + height) - 0.045)
    canvas.brighten(0.02 * canvas.noise(1, 0.45) + 0.025 * canvas.noise(2, 0.11))
    canvas.shade_edges()


def gallery(canvas: Canvas) -> None:
    """The wall with a landscape between two abstract pictures."""
    wall(canvas)
    pictures = [canvas.box(*box) for box in ((0, -0.45, 1.15, 0.68), (-2.1, -0.4, 0.45, 0.55))]
    pictures.append(pictures[1][:, ::-1])
    for picture in pictures:
        canvas.fill((92, 62, 44), picture - 0.06)
    landscape, left, right = pictures

    canvas.fill((252, 190, 132), landscape)
    canvas.fill(CREAM, np.maximum(landscape, 0.06 * (0.9 - canvas.noise(3, 0.5, 0.1))))
    canvas.fill(CORAL, canvas.disc(0.45, -0.68, 0.22))
    for ridge, color in enumerate([(166, 130, 164), (100, 96, 150), (52, 66, 110)]):
        crest = 0.09 * canvas.noise(4 + ridge, 0.35, 99) + 0.025 * canvas.noise(8, 0.1, 0.2)
        canvas.fill(color, np.maximum(landscape, crest - 0.5 + 0.24 * ridge - canvas.y))

    for seed, picture in ((10, left), (20, right)):
        canvas.fill(CREAM, picture)
        for index, color in enumerate((GOLD, TEAL, CORAL) if seed == 10 else (BLUE, GOLD, INK)):
            blots = 0.08 * (0.55 - canvas.noise(seed + index, 0.24))
            canvas.fill(color, np.maximum(picture + 0.05, blots))


def floor(canvas: Canvas) -> None:
    """Boards under a round rug."""
    canvas.fill((198, 146, 98))
    canvas.brighten(0.06 * canvas.noise(30, 0.3, 2.0) + 0.05 * canvas.noise(31, 0.07, 0.5))
    canvas.fill((142, 98, 64), abs(canvas.x % 0.4 - 0.2) - 0.008)
    rug = canvas.disc(0, 2.1, 1.35)
    for inset, color in ((0, INK), (0.14, CREAM), (0.26, CORAL), (0.56, GOLD), (0.7, INK)):
        canvas.fill(color, rug + inset)
    canvas.brighten(0.04 * canvas.noise(32, 0.08, 0.16))
    canvas.shade_edges()


def ceiling(canvas: Canvas) -> None:
    canvas.fill((255, 250, 240))
    canvas.brighten(0.03 * canvas.noise(40, 0.2))
    canvas.shade_edges()


def crate(canvas: Canvas) -> None:
    canvas.fill((150, 104, 68))
    canvas.fill((216, 170, 114), canvas.box(0, 0, canvas.width / 2, canvas.height / 2) + 0.07)
    canvas.brighten(0.07 * canvas.noise(50, 0.3, 0.05))


def glaze(canvas: Canvas) -> None:
    canvas.fill((36, 78, 168))
    canvas.fill((170, 206, 238), 0.05 * abs(canvas.noise(60, 0.2)) - 0.006)


def leaves(canvas: Canvas) -> None:
    canvas.fill((58, 124, 70))
    canvas.fill((122, 178, 84), 0.04 * (0.3 - canvas.noise(70, 0.08)))


def planet(canvas: Canvas) -> None:
    altitude = canvas.noise(83, 0.3) + 0.3 * canvas.noise(81, 0.1)
    canvas.fill((44, 104, 196))
    for level, color in ((-0.1, (84, 170, 222)), (0.2, (104, 184, 96)), (1.0, (226, 204, 132))):
        canvas.fill(color, 0.1 * (level - altitude))
    canvas.fill(CREAM, 0.44 * canvas.height - abs(canvas.y) - 0.02 * altitude)


def moon(canvas: Canvas) -> None:
    canvas.fill((232, 230, 226))
    canvas.fill((150, 150, 166), 0.04 * (0.5 - canvas.noise(90, 0.09)))


def beach_ball(canvas: Canvas) -> None:
    canvas.stripes([CORAL, CREAM, BLUE, CREAM, GOLD, CREAM], canvas.x, canvas.width / 6)
    canvas.fill(TEAL, 0.46 * canvas.height - abs(canvas.y))
    canvas.brighten(0.04 * canvas.noise(100, 0.08))


def toy_block(canvas: Canvas) -> None:
    half = canvas.width / 2
    canvas.fill(CORAL)
    canvas.fill(CREAM, canvas.box(0, 0, 0.76 * half, 0.76 * half))
    canvas.fill(TEAL, canvas.disc(0, 0, 0.58 * half))
    canvas.fill(GOLD, canvas.disc(0.12 * half, -0.12 * half, 0.28 * half))
    canvas.brighten(0.04 * canvas.noise(110, 0.07))


def lantern(canvas: Canvas) -> None:
    canvas.stripes([(255, 214, 84), (250, 130, 50)], canvas.y, canvas.height / 7)
    canvas.brighten(0.15 + 0.05 * canvas.noise(120, 0.08))
