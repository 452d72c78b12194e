"""Runs one scenario. Every ratio compares two turns of the same round, on the same prompts."""

from collections.abc import Callable
from dataclasses import asdict, replace
from statistics import median
from typing import Any

import numpy as np

from benchmarks.speed.contestant import Contestant, Turn
from benchmarks.speed.scenarios import Scenario


def compare(contestants: dict[str, Contestant], scenario: Scenario) -> dict[str, Any]:
    traffic = scenario.traffic
    order = [(f"{count} detectors", contestants["gated"], count) for count in scenario.detectors]
    order += [("eager", contestants["eager"], 0)] if "eager" in contestants else []
    order.insert((len(order) + 1) // 2, ("stock", contestants["stock"], 0))  # in the middle, near all the others
    contestants["gated"].enforce(scenario.detectors[0])
    for contestant in contestants.values():
        contestant.take_turn(scenario.route, replace(traffic, own=16, output=2), f"{scenario.title} warm-up")

    turns: dict[str, list[Turn]] = {label: [] for label, _, _ in order}
    for round_ in range(scenario.rounds):
        for label, contestant, detectors in order[:: -1 if round_ % 2 else 1]:
            contestant.enforce(detectors)
            turns[label].append(contestant.take_turn(scenario.route, traffic, f"{scenario.title} {round_}"))
    stock = turns.pop("stock")
    rates = [traffic.requests * traffic.output / turn.seconds for turn in stock]
    figures = {"traffic": asdict(traffic), "rounds": scenario.rounds, "stock": {"tokens_per_second": _spread(rates)}}
    return figures | {label: _against(stock, own, scenario) for label, own in turns.items()}


def p99(values: list[float]) -> float:
    return float(np.percentile(values, 99))


def _against(stock: list[Turn], own: list[Turn], scenario: Scenario) -> dict[str, Any]:
    def each(figure: Callable[[Turn, Turn], float]) -> dict[str, Any]:
        return _spread([figure(ours, theirs) for ours, theirs in zip(own, stock, strict=True)])

    traffic = scenario.traffic
    figures: dict[str, Any] = {"throughput": each(lambda ours, theirs: theirs.seconds / ours.seconds)}
    if own[0].rose["gate_steps"]:
        figures["gate_milliseconds"] = each(lambda ours, _: 1000 * ours.rose["gate_seconds"])
        figures["gate_share"] = each(lambda ours, _: ours.rose["gate_seconds"] / ours.seconds)
    if traffic.shared:
        assert all(turn.rose["cached_tokens"] for turn in stock + own), "the prefix was not cached"
        figures["more_recomputed_per_hit"] = each(
            lambda ours, theirs: (theirs.rose["cached_tokens"] - ours.rose["cached_tokens"]) / traffic.requests
        )
    if scenario.route == "http":
        figures["inter_token_p99"] = each(lambda ours, theirs: p99(ours.gaps) / p99(theirs.gaps))
        figures["first_token_steps_later"] = each(
            lambda ours, theirs: (median(ours.first_tokens) - median(theirs.first_tokens)) / median(theirs.gaps)
        )
        figures["front_end_cpu"] = each(
            lambda ours, theirs: ours.rose["front_end_seconds"] / theirs.rose["front_end_seconds"]
        )
    elif traffic.requests == 1 and not traffic.temperature:
        figures["same_tokens_as_stock"] = [turn.outputs for turn in own] == [turn.outputs for turn in stock]
    return figures


def _spread(values: list[float]) -> dict[str, Any]:
    return {"median": round(median(values), 3), "range": [round(min(values), 3), round(max(values), 3)]}
