"""An image from its key and its record, as `tgs/data/decoding/blocks.py` describes them.

A thread for each pixel.
"""

from tgs.kernels.core.runtime import Array, Static, ti


@ti.kernel
def unpack(
    block: Static,  # pixels along a block's side
    channels: Static,
    key: Array,  # uint8 [H, W, channels], padded to whole blocks
    record: Array,  # uint8 [bytes]
    image: Array,  # uint8 [H, W, channels] out
):
    for y, x in ti.ndrange(image.shape[0], image.shape[1]):
        rows, columns = key.shape[0] // block, key.shape[1] // block
        entry = 4 * (y // block * columns + x // block)
        words = ti.Vector([ti.cast(record[entry + i], ti.i32) for i in ti.static(range(4))])
        if words[3] > 0:
            number = words[0] + (words[1] << 8) + (words[2] << 16)
            pixel = (number * block + y % block) * block + x % block
            for c in ti.static(range(channels)):
                image[y, x, c] = record[4 * rows * columns + pixel * channels + c]
        else:
            for c in ti.static(range(channels)):
                image[y, x, c] = ti.cast((ti.cast(key[y, x, c], ti.i32) + words[c]) & 255, ti.u8)
