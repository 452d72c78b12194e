"""The internals of vLLM that Lethegate wraps, overrides or calls: why, and the parameters that it is expected to have.

Each process checks the ones that it uses as it starts, so a vLLM that has changed one cannot serve ungated.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any


class IncompatibleVllmError(ValueError):
    pass


@dataclass(frozen=True)
class Patch:
    method: str
    parameters: str  # the leading ones, on which the patch relies; any others are passed on
    reason: str

    def check(self, owner: Any) -> None:
        """`owner` is the vLLM object or class that has the method."""
        name = f"{(owner if isinstance(owner, type) else type(owner)).__name__}.{self.method}"
        if not callable(method := getattr(owner, self.method, None)):
            raise IncompatibleVllmError(f"This vLLM has no {name}, which Lethegate needs. {self.reason}")
        found = [parameter for parameter in inspect.signature(method).parameters if parameter != "self"]
        expected = self.parameters.split()
        if found[: len(expected)] != expected:
            raise IncompatibleVllmError(
                f"This vLLM's {name} takes ({', '.join(found)}), and Lethegate expects ({', '.join(expected)}). "
                f"{self.reason}"
            )

    def wrap(self, owner: Any, wrapper: Callable[..., Any]) -> None:
        """`wrapper` is called in the method's place, with the original before its arguments."""
        self.check(owner)
        setattr(owner, self.method, partial(wrapper, getattr(owner, self.method)))


# In the API server.

GENERATE = Patch(
    "generate", "prompt sampling_params request_id", "Routes get a proxy of the engine, whose version screens output."
)
RENDER_CHAT = Patch(
    "render_chat_async",
    "conversations chat_params",
    "Every API's chats become prompts here. Media is rejected before it is fetched, and the messages are kept.",
)
RENDER_CHAT_REQUEST = Patch("render_chat", "request", "A refusal must not be taken for the JSON that was asked for.")
RENDER_RESPONSES_REQUEST = Patch(
    "render_responses", "request", "The format is read as for a chat, and a refusal in the history becomes text."
)
BEAM_SEARCH = Patch(
    "beam_search",
    "prompt request_id params",
    "It is turned off, because it builds an answer from log-probabilities whose tokens the gate has not scored.",
)
MIDDLEWARE_STACK = Patch(
    "build_middleware_stack",
    "",
    "The route allow-list must be the outermost middleware, and vLLM builds its stack before one can be added.",
)
ENGINE_MONITOR = Patch(
    "start_engine_core_monitor",
    "",
    "The first of several API servers is handed the engines' processes, and must notice when one of them dies.",
)
SERVE_HTTP = Patch(
    "serve_http",
    "app sock enable_ssl_refresh peer_loads",
    "Its signal handlers are replaced, because they stop the engine before the last replies are out.",
)

# In the engine's client.
PROCESS_OUTPUTS = Patch(
    "process_outputs", "engine_core_outputs", "The gate's figures and a fit's activations arrive among the outputs."
)
_FIT_REQUESTS = "A fit's requests go straight to the engine, so that vLLM's metrics count only real callers."
PROCESS_INPUTS = Patch("process_inputs", "request_id prompt params supported_tasks", _FIT_REQUESTS)
ENGINE_CORE_CALLS = (
    Patch("add_request_async", "request", _FIT_REQUESTS),
    Patch("abort_requests_async", "request_ids", _FIT_REQUESTS),
)

# In the scheduler.
SCHEDULER_OVERRIDES = (
    Patch("add_request", "request", "A request gets one more step, which scores its last token."),
    Patch("update_from_output", "scheduler_output model_runner_output", "Verdicts end requests and release tokens."),
    Patch("_update_request_with_output", "request new_token_ids is_stale", "The extra step's own token is dropped."),
    Patch("_free_request", "request", "A request that ends leaves its clean blocks marked."),
    Patch("finish_requests", "request_ids finished_status", "An aborted request's held tokens are dropped."),
    Patch("reset_prefix_cache", "", "The marks of clean blocks go with the cache."),
)
CACHE_BLOCKS = Patch(
    "cache_blocks",
    "request num_computed_tokens",
    "Lethegate's own requests are not cached, so a forget set neither evicts callers' prefixes nor reaches KV events.",
)
_CLEAN_HITS = "A cache hit may skip only text that was scored clean."
FIND_CACHE_HIT = Patch("find_longest_cache_hit", "block_hashes max_cache_hit_length", _CLEAN_HITS)
FIND_CACHE_HITS_BY_GROUP = Patch("find_longest_cache_hit_per_group", "block_hashes max_cache_hit_length", _CLEAN_HITS)
FIND_OFFLOADED_HIT = Patch("get_num_new_matched_tokens", "request num_computed_tokens max_num_new_tokens", _CLEAN_HITS)

# In the workers.
WORKER_OVERRIDES = (
    Patch("load_model", "", "The tap is hooked into the decoder layers."),
    Patch("execute_model", "scheduler_output", "The gate learns which requests come and go."),
    Patch("sample_tokens", "grammar_output", "The verdict rides on the step's output."),
)
RELOAD_WEIGHTS = Patch("reload_weights", "", "A swap loads its checkpoint into the running model.")
_LAYOUT = "The gate learns which token belongs to which request."
_SAMPLED = "Only sampling tells which draft tokens stay, and the verdict is copied out beside the sampled tokens."
V2_PREPARE_INPUTS = Patch("prepare_inputs", "scheduler_output", _LAYOUT)
V2_SAMPLE = Patch("sample", "hidden_states input_batch", _SAMPLED)
V2_APPLY_SAMPLING_PARAMS = Patch("apply_sampling_params", "logits", "Greedy batches skip every logits processor.")
V1_MODEL_FORWARD = Patch("_model_forward", "", _LAYOUT)
V1_SAMPLE = Patch("_sample", "logits spec_decode_metadata", _SAMPLED)
V1_BOOKKEEPING = Patch("_bookkeeping_sync", "", "On a CPU, rewinding a seeded request's generator kills the engine.")
MODEL_FORWARD = Patch("forward", "", "A step that only fitting wants skips the layers after the tap.")
COMPUTE_LOGITS = Patch("compute_logits", "", "Such a step also skips the output projection.")
