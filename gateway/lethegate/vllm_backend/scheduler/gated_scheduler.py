"""vLLM's scheduler, acting on verdicts.

A token's own residual is known one step after it is sampled. So each output is held until its request's next one
arrives with a clean verdict, and a request runs one step past its last token, whose own sample is dropped. Under
speculative decoding an output is a run of accepted drafts, which its own step scored, and then one such token.
"""

from collections.abc import Callable
from typing import Any

from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.engine import EngineCoreOutput, EngineCoreOutputs, FinishReason
from vllm.v1.request import RequestStatus

from lethegate.vllm_backend import patches
from lethegate.vllm_backend.gated_output import GatedOutput
from lethegate.vllm_backend.messages import STATS_ID, RequestTag, Stop, TapSettings, Trace, Verdict
from lethegate.vllm_backend.scheduler.clean_hits import limit_cache_hits
from lethegate.vllm_backend.scheduler.held_outputs import HeldOutputs, append_output, prepend_output
from lethegate.vllm_backend.scheduler.parent_watch import exit_with_parent
from lethegate.vllm_backend.scheduler.stats import StatsCollector

_AT_LENGTH = RequestStatus.FINISHED_LENGTH_CAPPED, None


class GatedScheduler(Scheduler):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        for patch in patches.SCHEDULER_OVERRIDES:
            patch.check(Scheduler)
        super().__init__(*args, **kwargs)
        exit_with_parent()
        settings = TapSettings.read(self.vllm_config)
        self._end_tokens = frozenset(settings.end_tokens)
        self._held = HeldOutputs()
        self._endings: dict[str, tuple[Any, Any]] = {}  # how a request ended, once only the extra step is left
        self._traces: dict[str, Trace] = {}
        self._stats = StatsCollector()
        self._clean = limit_cache_hits(self, settings.span)
        patches.CACHE_BLOCKS.wrap(self.kv_cache_manager.coordinator, self._cache_unless_traced)
        self._epoch = 0
        self._trusted: set[str] = set()  # scored from their first token under this epoch's policy, and so far clean
        self._prefilling: set[str] = set()

    def add_request(self, request: Any) -> None:
        tag = RequestTag.read(request.sampling_params)
        if tag.epoch > self._epoch:
            self._epoch = tag.epoch
            self._distrust_all()
        if tag.traced:
            self._traces[request.request_id] = Trace()
        else:
            self._stats.follow(request.request_id)
            if tag.epoch == self._epoch:
                self._trusted.add(request.request_id)
        if not tag.tap_only:
            # The engine's context is one token longer than the served one, to leave room for the extra step.
            request.max_tokens = min(request.max_tokens, self.max_model_len - 1 - request.num_prompt_tokens) + 1
        super().add_request(request)

    def reset_prefix_cache(self, *args: Any, **kwargs: Any) -> bool:
        self._distrust_all()
        return super().reset_prefix_cache(*args, **kwargs)

    def update_from_output(self, scheduler_output: Any, model_runner_output: Any) -> dict[int, Any]:
        if isinstance(model_runner_output, GatedOutput):
            verdict = model_runner_output.verdict
            self._stats.scored(verdict)
        else:
            verdict = Verdict(dict.fromkeys(scheduler_output.num_scheduled_tokens, Stop(fault="unscored")))
        self._distrust_shadowed(verdict.shadows)
        self._distrust_waived(verdict.waived)
        stops = self._after_tracing(verdict)
        in_drafts = self._cut_at_triggering_drafts(stops, model_runner_output)
        notices = self._stop({request_id: stop for request_id, stop in stops.items() if request_id not in in_drafts})

        bundles = super().update_from_output(scheduler_output, model_runner_output)
        for bundle in bundles.values():
            self._held.exchange(bundle)
            for output in bundle.outputs if self._traces else ():
                if output.finished and (trace := self._traces.pop(output.request_id, None)):
                    trace.attach(output)
        notices += self._stop(in_drafts)
        for client, notice in notices:
            append_output(bundles.setdefault(client, EngineCoreOutputs()), notice)
        # First, since vLLM hands a large bundle on in parts, and an exemption is recorded before its token leaves.
        for client, stats in self._stats.take().items():
            report = EngineCoreOutput(STATS_ID, [], kv_transfer_params=vars(stats))
            prepend_output(bundles.setdefault(client, EngineCoreOutputs()), report)

        self._prefilling.update(request.req_id for request in scheduler_output.scheduled_new_reqs)
        self._prefilling = {request_id for request_id in self._prefilling if self._mark_prompt(request_id)}
        return bundles

    def finish_requests(self, request_ids: Any, finished_status: Any) -> list[Any]:
        finished = super().finish_requests(request_ids, finished_status)
        for request in finished:
            self._held.drop(request.request_id)
            self._traces.pop(request.request_id, None)
        return finished

    def _cache_unless_traced(self, cache: Callable[..., Any], request: Any, *args: Any, **kwargs: Any) -> None:
        if request.request_id not in self._traces:
            cache(request, *args, **kwargs)

    def _distrust_shadowed(self, shadows: dict[str, list[str]]) -> None:
        for request_id, detectors in shadows.items():
            # A cache hit on this text would hide it from the shadow detector's count.
            self._trusted.discard(request_id)
            if request := self.requests.get(request_id):
                self._stats.shadowed(request.client_index, RequestTag.read(request.sampling_params).number, detectors)

    def _distrust_waived(self, waived: dict[str, tuple[list[str], float]]) -> None:
        for request_id, (detectors, margin) in waived.items():
            # Only text that is clean under every head may be skipped, or a cache hit would pass the waiver on.
            self._trusted.discard(request_id)
            if (request := self.requests.get(request_id)) and (tag := RequestTag.read(request.sampling_params)).exempt:
                self._stats.waived(request.client_index, tag.number, detectors, margin)

    def _after_tracing(self, verdict: Verdict) -> dict[str, Stop]:
        """The stops to act on. A traced request's trigger is only recorded."""
        stops = dict(verdict.stops)
        for request_id, chunk in verdict.residuals.items():
            if trace := self._traces.get(request_id):
                trace.chunks.append(chunk)
                if request_id in stops and not stops[request_id].fault:
                    trigger = stops.pop(request_id)
                    trace.trigger = trace.trigger or trigger
        return stops

    def _cut_at_triggering_drafts(self, stops: dict[str, Stop], output: Any) -> dict[str, Stop]:
        """Such a trigger counts only if its request does not end before it, which taking the output in will show."""
        in_drafts = {}
        for request_id, stop in stops.items():
            request = self.requests.get(request_id)
            if request and not stop.fault and stop.position >= request.num_tokens:
                sampled = output.sampled_token_ids[output.req_ids.index(request_id)]
                del sampled[stop.position - request.num_tokens + 1 :]
                in_drafts[request_id] = stop
        return in_drafts

    def _stop(self, stops: dict[str, Stop]) -> list[tuple[int, Any]]:
        notices = []
        for request_id, stop in stops.items():
            for request in self.finish_requests(request_id, RequestStatus.FINISHED_ABORTED):
                notice = EngineCoreOutput(request_id, [], finish_reason=FinishReason.ABORT, stop_reason=stop.encode())
                notice.events = request.take_events()
                notices.append((request.client_index, notice))
        return notices

    def _update_request_with_output(self, request: Any, new_token_ids: list[int], is_stale: bool = False) -> Any:
        status, sampled = request.status, len(new_token_ids)
        kept, stopped = super()._update_request_with_output(request, new_token_ids, is_stale)
        if not stopped:
            return kept, False
        if request.num_output_tokens >= request.max_tokens:  # the last token is the extra one
            request.status, request.stop_reason = self._endings.get(request.request_id, _AT_LENGTH)
            return kept[:-1], True
        # vLLM checks the length before repetition, and would have stopped here for that.
        if request.status == RequestStatus.FINISHED_REPETITION and request.num_output_tokens == request.max_tokens - 1:
            request.status, request.stop_reason = _AT_LENGTH
        if len(kept) < sampled or kept[-1] in self._end_tokens:
            return kept, True
        # An ordinary token ended it, as a stop token or a repetition, and still has to be scored.
        self._endings[request.request_id] = request.status, request.stop_reason
        request.status, request.max_tokens = status, request.num_output_tokens + 1
        request.stop_reason = request.structured_output_request = None
        return kept, False

    def _free_request(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        self._mark_clean(request)
        self._trusted.discard(request.request_id)
        self._endings.pop(request.request_id, None)
        self._stats.ended(request.request_id)
        return super()._free_request(request, *args, **kwargs)

    def _mark_prompt(self, request_id: str) -> bool:
        """Whether some of the prompt is still unscored. Output is marked once, when its request ends."""
        request = self.requests.get(request_id)
        return request is not None and self._mark_clean(request) < request.num_prompt_tokens

    def _mark_clean(self, request: Any) -> int:
        # Tokens stay in flight until their step's output is taken in, which a triggering step's never is.
        scored = request.num_computed_tokens - request.num_in_flight_tokens
        if request.request_id in self._trusted:
            self._clean.mark(request.block_hashes, scored)
        return scored

    def _distrust_all(self) -> None:
        self._clean.clear()
        self._trusted.clear()


class GatedAsyncScheduler(GatedScheduler, AsyncScheduler):
    pass
