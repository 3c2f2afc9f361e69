"""A drop-in backend for hmmlearn and librosa."""
