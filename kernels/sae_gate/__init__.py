"""The span score over tensors: a fused Triton path, a pooled one for CPUs, and their PyTorch twin."""
