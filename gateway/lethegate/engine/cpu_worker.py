"""Kept apart because importing vLLM's CPU worker replaces parts of torch.cuda."""

from vllm.v1.worker.cpu_worker import CPUWorker

from lethegate.engine.worker import GatedWorker


class GatedCPUWorker(GatedWorker, CPUWorker):
    pass
