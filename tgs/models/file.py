"""The model file: a safetensors tensor for each field of each group, and one JSON header."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from tgs.camera import Camera
from tgs.errors import TgsError
from tgs.files import atomic
from tgs.kernels.network import layout_of
from tgs.limits import MAX_GAUSSIANS, check_count
from tgs.models.gaussians import Gaussians
from tgs.models.kinds import KINDS
from tgs.models.model import Model
from tgs.splatting.backend import init

VERSION = 1
FILE_NAME = "model.safetensors"
_HEADER = "tgs"

Tensors = dict[str, torch.Tensor]


def save(
    model: Model, path: Path, extra: Mapping[str, torch.Tensor] = {}, notes: Any = None
) -> None:
    """A checkpoint is a model file with `extra` tensors and `notes`."""
    header, tensors = taken_apart(model, extra)
    with atomic(path) as scratch:
        try:
            save_file(tensors, scratch, {_HEADER: json.dumps(header | {"notes": notes})})
        except SafetensorError as error:
            raise TgsError(f"{path} could not be written: {error}") from error


def taken_apart(
    model: Model, extra: Mapping[str, torch.Tensor] = {}
) -> tuple[dict[str, Any], Tensors]:
    """The header, and copies of the tensors on the host. The compact file holds the same."""
    header = {
        "version": VERSION,
        "method": model.method,
        "groups": [
            {"kind": group.name, "degree": group.degree, "constants": group.constants}
            for group in model.groups
        ],
        "cameras": {name: camera.to_dict() for name, camera in model.cameras.items()},
        **{name: getattr(model, name) for name in _PLAIN},
    }
    fields = {
        f"{group.name}.{name}": group[name] for group in model.groups for name in group.columns
    }
    fields |= {f"{g.name}.weights": g.weights for g in model.groups if g.weights is not None}
    tensors = {
        name: tensor.detach().clone(memory_format=torch.contiguous_format).cpu()
        for name, tensor in (fields | dict(extra)).items()
    }
    return header, tensors


_PLAIN = ("frame_count", "fps", "held_out", "background", "near")


def read(path: Path) -> tuple[Model, Tensors, Any]:
    """The model, the extra tensors and the notes."""
    if not path.is_file():
        raise TgsError(f"{path} does not exist. Give a finished run's folder or its {FILE_NAME}")
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})[_HEADER])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        return put_together(header, tensors, path), tensors, header["notes"]
    except (SafetensorError, KeyError, ValueError, TypeError) as error:
        raise TgsError(
            f"{path} is not a tgs model, or is damaged or cut short ({error})"
        ) from error


def put_together(header: dict[str, Any], tensors: Tensors, path: Path) -> Model:
    """The inverse of `taken_apart`. It takes the model's own out of `tensors`."""
    if header["version"] > VERSION:
        raise TgsError(f"{path} has format version {header['version']}: upgrade tgs")
    init()
    return Model(
        method=header["method"],
        groups=[_group_of(group, tensors, path) for group in header["groups"]],
        cameras={name: Camera(**values) for name, values in header["cameras"].items()},
        frame_count=int(header["frame_count"]),
        fps=float(header["fps"]),
        held_out=tuple(header["held_out"]),
        background=tuple(header["background"]),
        near=float(header["near"]),
    )


def _group_of(header: dict[str, Any], tensors: Tensors, path: Path) -> Gaussians:
    """Takes its fields out of `tensors`."""
    kind, degree = KINDS[header["kind"]], header["degree"]
    sizes = kind.field_sizes(degree)
    fields = {name: tensors.pop(f"{kind.name}.{name}") for name in sizes}
    count = len(fields["position"])
    check_count(count, MAX_GAUSSIANS, "Gaussians", path)
    if count == 0 or any(fields[name].shape != (count, size) for name, size in sizes.items()):
        raise ValueError(f"the fields of its {kind.name} Gaussians have the wrong shapes")
    constants = {name: float(header["constants"][name]) for name in kind.motion.constant_names}
    group = kind.of_fields(fields, degree, constants)
    if (weights := tensors.pop(f"{kind.name}.weights", None)) is not None:
        motion = getattr(kind, "refined_motion", None)
        if motion is None or weights.shape != (layout_of(motion).size,):
            raise ValueError(f"the networks of its {kind.name} Gaussians have the wrong shape")
        group.weights = weights.to(group.rows)
    return group
