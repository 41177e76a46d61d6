"""Pretrained weights. Nothing else in tgs downloads anything."""

from pathlib import Path

import huggingface_hub
import safetensors.torch
import torch

from tgs.console import say
from tgs.errors import TgsError

TORCHVISION = "https://download.pytorch.org/models/"
_FILES = {
    "alex": "alexnet-owt-7be5be79.pth",
    "vgg": "vgg16-397923af.pth",
    "raft": "raft_large_C_T_SKHT_V2-ff5fadd5.pth",
}
_MEGABYTES = {"alex": 244, "vgg": 553, "raft": 21}
_VGG_ON_HUB = "timm/vgg16.tv_in1k", "model.safetensors"  # torchvision's weights, with no pickle


def cached_weights(name: str) -> Path | None:
    """The file, if torchvision or an earlier run has fetched it. This contacts nobody."""
    if _torchvision_path(name).is_file():
        return _torchvision_path(name)
    on_hub = huggingface_hub.try_to_load_from_cache(*_VGG_ON_HUB) if name == "vgg" else None
    return Path(on_hub) if isinstance(on_hub, str) else None


def load_weights(name: str) -> dict[str, torch.Tensor]:
    """The weights of `alex`, `vgg` or `raft` by torchvision's names, downloaded if need be."""
    path = cached_weights(name) or _download(name)
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        return torch.load(path, "cpu", weights_only=True)
    except Exception as error:  # each kind of damage raises its own type
        raise TgsError(f"{path} is damaged: delete it and run again") from error


def _torchvision_path(name: str) -> Path:
    return Path(torch.hub.get_dir(), "checkpoints", _FILES[name])


def _download(name: str) -> Path:
    path, url = _torchvision_path(name), TORCHVISION + _FILES[name]
    source = f"huggingface.co/{_VGG_ON_HUB[0]}" if name == "vgg" else url
    say(f"Downloading the {name} weights ({_MEGABYTES[name]} MB) from {source}")
    try:
        if name == "vgg":
            return Path(huggingface_hub.hf_hub_download(*_VGG_ON_HUB))
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.hub.download_url_to_file(url, str(path), hash_prefix=path.stem.split("-")[-1])
    except (OSError, RuntimeError) as error:
        raise TgsError(f"cannot download {source}. Fetch {url} and save it as {path}") from error
    return path
