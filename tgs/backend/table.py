"""A row of floats for each Gaussian, laid out as the running backend's kernels want it."""

from functools import cached_property

import torch

from tgs.backend.buffer import Buffer, torch_device
from tgs.kernels.core.launch import Launch
from tgs.kernels.core.runtime import backend
from tgs.kernels.core.transpose import transpose


def stored(rows: torch.Tensor) -> torch.Tensor:
    """[N, P] as a view in the order of storage, or the other way round."""
    return rows if backend().row_major else rows.T


def laid_out(rows: torch.Tensor) -> torch.Tensor:
    """The same [N, P] values in memory that kernels can use as it is."""
    return stored(stored(rows.to(torch_device(), torch.float32)).contiguous())


def take_rows(rows: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    """rows[index], keeping the layout."""
    return stored(stored(rows).index_select(0 if backend().row_major else 1, index))


def join_columns(parts: list[torch.Tensor]) -> torch.Tensor:
    """Side by side and laid out, in one copy."""
    return stored(torch.cat([stored(part) for part in parts], 1 if backend().row_major else 0))


class Table:
    def __init__(self, buffer: Buffer) -> None:
        self.buffer, self.array = buffer, buffer.array

    @staticmethod
    def zeros(rows: int, columns: int) -> "Table":
        return Table(Buffer.zeros(*((rows, columns) if backend().row_major else (columns, rows))))

    @staticmethod
    def of(rows: torch.Tensor) -> "Table":
        """Shares the memory of rows that are `laid_out`, on CUDA and the CPU."""
        return Table(Buffer.of(stored(rows)))

    def read(self) -> torch.Tensor:
        """[N, P]: the table itself on CUDA and the CPU, and elsewhere a copy."""
        return stored(self.buffer.read())

    def write(self, rows: torch.Tensor) -> None:
        self.buffer.write(stored(rows))

    def pack(self, parts: list[torch.Tensor]) -> None:
        """Write the five [N, k] inputs of `rasterize` side by side, into the first N rows."""
        if backend().row_major:
            torch.cat(parts, 1, out=self.array[: len(parts[0])])
        else:
            self._transposes[True](*(part.contiguous() for part in parts))

    def unpack(self, count: int, widths: list[int]) -> list[torch.Tensor]:
        """The inverse, as new tensors."""
        parts = [torch.empty(count, k, dtype=torch.float32, device=torch_device()) for k in widths]
        if backend().row_major:
            torch.split_with_sizes_copy(self.array[:count], widths, 1, out=parts)
        else:
            self._transposes[False](*parts)
        return parts

    @cached_property
    def _transposes(self) -> list[Launch]:
        return [Launch(transpose, to_table, self.array) for to_table in (False, True)]
