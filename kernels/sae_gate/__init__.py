"""The span score over tensors: a fused Triton path and its PyTorch twin."""
