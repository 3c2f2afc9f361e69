"""A drop-in backend for hmmlearn, librosa and pytorch-crf."""

from hmmfast.accel._control import install, status, uninstall
from hmmfast.accel._patches import Status, Usage

__all__ = ["Status", "Usage", "install", "status", "uninstall"]
