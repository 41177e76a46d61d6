"""Motion masks from RAFT's optical flow (Teed and Deng 2020), as torchvision ships it."""

import threading

import cv2
import numpy as np
import torch
from torchvision.models.optical_flow import raft_large

from tgs.metrics.masks import MIN_MOTION, Masks, flow_masks
from tgs.metrics.weights import load_weights

_MIN_SIDE = 128  # for its pyramid
_MAX_SIDE = 1024  # its memory grows as the square of the pixels


def raft_masks(device: torch.device) -> Masks:
    """This may download the weights."""
    network, lock = raft_large(), threading.Lock()
    network.load_state_dict(load_weights("raft"))
    network.eval().requires_grad_(False).to(device)

    def moving(image: np.ndarray, other: np.ndarray) -> np.ndarray:
        size = np.array(image.shape[1::-1])
        small = np.maximum(size * min(1, _MAX_SIDE / size.max()) // 8 * 8, _MIN_SIDE).astype(int)
        pair = [
            cv2.resize(x[..., :3], small.tolist(), interpolation=cv2.INTER_AREA)
            for x in (image, other)
        ]
        with lock:
            inputs = torch.tensor(np.array(pair), device=device).permute(0, 3, 1, 2) / 127.5 - 1
            flow = network(inputs[:1], inputs[1:])[-1][0].permute(1, 2, 0).cpu().numpy()
        distance = np.linalg.norm(flow * size / small, axis=2)
        return cv2.resize(distance, size.tolist()) > MIN_MOTION * size[0]

    return flow_masks("raft-large", moving)
