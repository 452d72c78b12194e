"""Where serving on a CPU departs from vLLM's defaults."""

import os

# vLLM's own defaults on a CPU take most of the machine's memory, and minutes to compile.
# A cache hit gives up whole blocks to replay one span, so its blocks of 128 would recompute four times what is needed.
CPU_DEFAULTS = {"dtype": "float32", "enforce_eager": True, "kv_cache_memory_bytes": 2**30, "block_size": 32}
CPU_DEFAULTS["max_running_per_key"] = 16  # every further prompt in a step makes that step longer for all


def cpu_variables(eager: bool) -> dict[str, str]:
    """Defaults for vLLM's processes on a CPU. Naming a thread binding keeps vLLM's own, tuned for large machines."""
    # Even in eager mode vLLM compiles its samplers on first use, which stalls every request and needs a C++ compiler.
    defaults = {"TORCH_COMPILE_DISABLE": "1"} if eager else {}
    defaults["VLLM_RELOAD_MODE"] = "layerwise"  # a swap cannot write straight into weights that a CPU has packed
    if "VLLM_CPU_OMP_THREADS_BIND" not in os.environ:
        # Threads that are pinned, or that spin while they wait, starve each other once a fit wants a core.
        defaults |= {"VLLM_CPU_OMP_THREADS_BIND": "nobind", "OMP_WAIT_POLICY": "passive"}
        defaults["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"  # the worker then shares the scheduler's process
    return {name: os.environ.get(name, value) for name, value in defaults.items()}
