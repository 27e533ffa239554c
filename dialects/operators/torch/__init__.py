"""The operators of PyTorch, torchvision and einops, in families."""
