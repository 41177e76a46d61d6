"""An image of a fixed camera, packed as its differences from a key image.

Both are cut into blocks of BLOCK×BLOCK pixels. A block is the key's plus an offset for each colour,
which follows flicker and faint shadows, if that is near enough at every pixel. Any other is stored
as it is. A record is a table of four bytes for each block, and then the stored blocks in order:

    red, green, blue, 0    offsets, modulo 256
    low, middle, high, 1   the number of a stored block

`kernels/unpack.py` reads the same records on a GPU. Here, images are whole blocks in size.
"""

from collections.abc import Sequence

import cv2
import numpy as np

BLOCK = 8
MAX_ERROR = 12  # levels of 255, in any colour of any pixel. Alpha is exact.
_NOISE_FACTOR = 2.5  # times the median block's largest error is still taken for noise
_STORED = 1 << 24


class BlockPacker:
    def __init__(self, key: np.ndarray, samples: Sequence[np.ndarray]) -> None:
        """`samples` show the camera's noise. If it has none, packing loses nothing."""
        self._key, self._means = key, _block_means(key)
        # An offset must not take a pixel out of range.
        self._lowest = -_block_extremes(key, np.minimum).astype(np.float32)
        self._highest = 255 - _block_extremes(key, np.maximum).astype(np.float32)
        if key.shape[2] == 4:
            self._lowest[..., 3] = self._highest[..., 3] = 0
        noise = np.median([self._predict(sample)[1] for sample in samples])
        self._tolerance = min(int(_NOISE_FACTOR * noise), MAX_ERROR)

    def pack(self, image: np.ndarray) -> bytes:
        offsets, errors = self._predict(image)
        table = np.zeros((*errors.shape, 4), np.uint8)
        table[..., : offsets.shape[2]] = offsets
        rows, columns = np.nonzero(errors > self._tolerance)
        table.view("<u4")[rows, columns, 0] = _STORED + np.arange(len(rows))
        return table.tobytes() + _block_rows(image)[rows, :, columns].tobytes()

    def _predict(self, image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each block's offsets, and the largest error that they leave. 255 rules a block out."""
        wanted = np.rint(_block_means(image) - self._means)
        allowed = np.minimum(np.maximum(wanted, self._lowest), self._highest)
        offsets = allowed.astype(np.int16).astype(np.uint8)
        predicted = self._key.copy()
        _add_offsets(predicted, offsets)
        errors = _stripes(cv2.absdiff(image, predicted, predicted)).max(1)
        if image.shape[2] == 4:
            errors[:, 3::4] = (errors[:, 3::4] > 0) * np.uint8(255)
        largest = cv2.transpose(errors.reshape(-1, BLOCK * image.shape[2])).max(0)
        # Fingerprints are of mean colours, so those must hold.
        largest[np.flatnonzero(np.abs(wanted - allowed) > 1) // image.shape[2]] = 255
        return offsets, largest.reshape(offsets.shape[:2])


def unpack_onto(key: np.ndarray, record: np.ndarray) -> None:
    """Turn `key` into the image."""
    blocks = _block_rows(key)
    table = record[: 4 * blocks[:, 0].size].reshape(len(blocks), -1, 4)
    _add_offsets(key, table if key.shape[2] == 4 else cv2.cvtColor(table, cv2.COLOR_RGBA2RGB))
    rows, columns = np.divmod(np.flatnonzero(table.view("<u4") >= _STORED), table.shape[1])
    blocks[rows, :, columns] = record[table.size :].view(blocks.dtype).reshape(-1, BLOCK)


def _stripes(image: np.ndarray) -> np.ndarray:
    """[rows, BLOCK, bytes]: numpy is quick only along long rows."""
    return image.reshape(len(image) // BLOCK, BLOCK, -1)


def _block_rows(image: np.ndarray) -> np.ndarray:
    """[rows, BLOCK, columns], with a block's row of pixels as one item."""
    return _stripes(image).view(f"V{BLOCK * image.shape[2]}")


def _add_offsets(image: np.ndarray, offsets: np.ndarray) -> None:
    wide = cv2.resize(offsets, (image.shape[1], len(offsets)), interpolation=cv2.INTER_NEAREST)
    stripes = _stripes(image)
    stripes += wide.reshape(len(offsets), 1, -1)


def _block_means(image: np.ndarray) -> np.ndarray:
    """float32 [rows, columns, channels]"""
    sums = _stripes(image).sum(1, np.uint16).reshape(-1, *image.shape[1:])
    size = image.shape[1] // BLOCK, len(sums)
    return cv2.resize(sums, size, interpolation=cv2.INTER_AREA) * np.float32(1 / BLOCK)


def _block_extremes(image: np.ndarray, pick: np.ufunc) -> np.ndarray:
    """[rows, columns, channels]"""
    stripes = pick.reduce(_stripes(image), 1)
    return pick.reduce(stripes.reshape(len(stripes), -1, BLOCK, image.shape[2]), 2)
