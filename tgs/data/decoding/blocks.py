"""An image of a fixed camera, packed as its differences from a key image.

Both are cut into blocks of BLOCK×BLOCK pixels. A block is the key's plus an offset for each colour,
which follows flicker and faint shadows, if that is near enough at every pixel. Any other is stored
as it is. A record is a table of four bytes for each block, and then the stored blocks in order:

    red, green, blue, 0    offsets, modulo 256
    low, middle, high, 1   the number of a stored block

`kernels/unpack.py` reads the same records on a GPU. Here, images are whole blocks in size.
"""

from collections.abc import Iterator

import cv2
import numpy as np

BLOCK = 8
MAX_ERROR = 12  # levels of 255, in any colour of any pixel. Alpha is exact.
_NOISE_FACTOR = 3  # times the median block's largest error is still taken for noise
_STORED = 1 << 24
_BATCH_BYTES = 1 << 22  # packed at once: each call of numpy makes threads queue for the GIL


class BlockPacker:
    def __init__(self, key: np.ndarray, samples: np.ndarray) -> None:
        """`samples` show the camera's noise. If it has none, packing loses nothing."""
        self._key, self._means = key, _block_means(key)
        # An offset must not take a pixel out of range.
        self._lowest = -_block_extremes(key, np.minimum).astype(np.float32)
        self._highest = 255 - _block_extremes(key, np.maximum).astype(np.float32)
        if key.shape[2] == 4:
            self._lowest[..., 3] = self._highest[..., 3] = 0
        noise = np.median(self._predict(samples)[1])
        self._tolerance = min(int(_NOISE_FACTOR * noise), MAX_ERROR)

    def pack(self, images: np.ndarray) -> Iterator[bytes]:
        """The records of [n, H, W, channels] images."""
        length = max(_BATCH_BYTES // self._key.nbytes, 1)
        for first in range(0, len(images), length):
            batch = images[first : first + length]
            offsets, errors = self._predict(batch)
            tables = np.zeros((*errors.shape, 4), np.uint8)
            tables[..., : offsets.shape[3]] = offsets
            numbers, rows, columns = np.nonzero(errors > self._tolerance)
            starts = np.searchsorted(numbers, range(len(batch)))
            slots = np.arange(len(numbers)) - starts[numbers]
            tables.view("<u4")[numbers, rows, columns, 0] = _STORED + slots
            stored = np.split(_block_rows(batch)[numbers, rows, :, columns], starts[1:])
            for table, blocks in zip(tables, stored, strict=True):
                yield table.tobytes() + blocks.tobytes()

    def _predict(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each block's offsets, and the largest error that they leave. 255 rules a block out."""
        channels = images.shape[3]
        wanted = np.rint(_block_means(images) - self._means)
        allowed = np.minimum(np.maximum(wanted, self._lowest), self._highest)
        offsets = allowed.astype(np.int16).astype(np.uint8)
        errors = _stripes(self._key) + _widened(offsets)
        lines = errors.reshape(-1, errors.shape[-1])
        cv2.absdiff(images.reshape(lines.shape), lines, lines)
        errors = errors.max(2).reshape(-1, BLOCK * channels)
        if channels == 4:
            errors[:, 3::4] = (errors[:, 3::4] > 0) * np.uint8(255)
        largest = cv2.transpose(errors).max(0)
        # Fingerprints are of mean colours, so those must hold.
        largest[np.flatnonzero(np.abs(wanted - allowed) > 1) // channels] = 255
        return offsets, largest.reshape(offsets.shape[:3])


def unpack_onto(key: np.ndarray, record: np.ndarray) -> None:
    """Turn `key` into the image."""
    blocks = _block_rows(key)
    table = record[: 4 * blocks[:, 0].size].reshape(len(blocks), -1, 4)
    offsets = table if key.shape[2] == 4 else cv2.cvtColor(table, cv2.COLOR_RGBA2RGB)
    np.add(_stripes(key), _widened(offsets), out=_stripes(key))
    rows, columns = np.divmod(np.flatnonzero(table.view("<u4") >= _STORED), table.shape[1])
    blocks[rows, :, columns] = record[table.size :].view(blocks.dtype).reshape(-1, BLOCK)


def _stripes(images: np.ndarray) -> np.ndarray:
    """[…, rows, BLOCK, bytes]: numpy is quick only along long rows."""
    return images.reshape(*images.shape[:-3], images.shape[-3] // BLOCK, BLOCK, -1)


def _block_rows(images: np.ndarray) -> np.ndarray:
    """[…, rows, BLOCK, columns], with a block's row of pixels as one item."""
    return _stripes(images).view(f"V{BLOCK * images.shape[-1]}")


def _widened(offsets: np.ndarray) -> np.ndarray:
    """[…, rows, 1, bytes], to add to stripes."""
    lines = offsets.reshape(-1, *offsets.shape[-2:])
    wide = cv2.resize(lines, (BLOCK * lines.shape[1], len(lines)), interpolation=cv2.INTER_NEAREST)
    return wide.reshape(*offsets.shape[:-2], 1, -1)


def _block_means(images: np.ndarray) -> np.ndarray:
    """float32 […, rows, columns, channels]"""
    sums = _stripes(images).sum(-2, np.uint16).reshape(-1, *images.shape[-2:])
    sums = cv2.resize(sums, (sums.shape[1] // BLOCK, len(sums)), interpolation=cv2.INTER_AREA)
    return sums.reshape(*images.shape[:-3], -1, *sums.shape[1:]) * np.float32(1 / BLOCK)


def _block_extremes(image: np.ndarray, pick: np.ufunc) -> np.ndarray:
    """[rows, columns, channels]"""
    stripes = pick.reduce(_stripes(image), 1)
    return pick.reduce(stripes.reshape(len(stripes), -1, BLOCK, image.shape[2]), 2)
