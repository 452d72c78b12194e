"""Metrics of who was turned away or slowed."""

from collections.abc import Iterator
from typing import get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from lethegate.server.access.control import AccessControl, Reason

_TURNED_AWAY = "Requests denied for a missing or wrong key, a role, a rate limit, a key's full share, or probing."
_PROBING = "Callers being slowed for rephrasing after refusals. The label `key` is the id of their key."


class AccessMetrics(Collector):
    def __init__(self, access: AccessControl) -> None:
        self._access = access

    def collect(self) -> Iterator[Metric]:
        turned_away = CounterMetricFamily("lethegate_turned_away", _TURNED_AWAY, labels=["reason"])
        for reason in get_args(Reason):
            turned_away.add_metric([reason], self._access.turned_away[reason])
        probing = GaugeMetricFamily("lethegate_probing_callers", _PROBING, labels=["key"])
        for key_id, callers in ({"": 0} | self._access.probing.by_key()).items():  # so that the series always exists
            probing.add_metric([key_id], callers)
        yield from (turned_away, probing)
        yield CounterMetricFamily("lethegate_slowed_requests", "Requests delayed for probing.", self._access.slowed)
