# promtool test rules deploy/alerts.test.yml
# Each case lists every alert that fires, so it also shows that the others stay quiet. Samples are a minute apart.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a healthy fleet is quiet through a restart, a long import, a rolling swap and rare refusals
    interval: 1m
    input_series:
      - {series: 'up{job="m", instance="a"}', values: 1x120}
      - {series: 'up{job="m", instance="b"}', values: 1x89 0x2 1x27}
      - {series: 'up{job="database", instance="c"}', values: 0x120}
      - {series: 'lethegate_ready{job="m", instance="a"}', values: 1x120}
      - {series: 'lethegate_ready{job="m", instance="b"}', values: 1x89 stale _x2 0 0 1x25}
      - {series: 'lethegate_requests_total{job="m", instance="a", outcome="answered"}', values: 0+1000x120}
      - {series: 'lethegate_requests_total{job="m", instance="b", outcome="answered"}', values: 0+1000x89 _x3 0+1000x27}
      - {series: 'lethegate_refusals_total{job="m", instance="a", cause="head"}', values: 0+1x120}
      - {series: 'lethegate_refusals_total{job="m", instance="a", cause="term"}', values: 0+30x120}
      - {series: 'lethegate_triggers_total{job="m", instance="a", detector="steady", mode="block"}', values: 0+31x120}
      - {series: 'lethegate_false_refusal_budget{job="m", instance="a"}', values: 0.001x120}
      - {series: 'lethegate_gate_errors_total{job="m", instance="a", kind="unscored"}', values: 3x120}
      - {series: 'lethegate_policy_lag_seconds{job="m", instance="a"}', values: 0.4x50 8 0.4x68}
      - {series: 'lethegate_policy_version{job="m", instance="a"}', values: 7x59 8+1x60}
      - {series: 'lethegate_policy_version{job="m", instance="b"}', values: 7x60 8+1x59}
      - {series: 'lethegate_policy_version{job="other model", instance="d"}', values: 2x120}
      - {series: 'lethegate_detectors{job="m", instance="a", status="failed"}', values: 0x120}
      - {series: 'lethegate_detectors{job="m", instance="a", status="active"}', values: 4x120}
      - {series: 'lethegate_swaps_total{job="m", instance="a", outcome="done"}', values: 0x29 1x90}
      - {series: 'lethegate_swaps_total{job="m", instance="a", outcome="failed"}', values: 1x120}
      - {series: 'lethegate_checkpoint_info{job="m", instance="a", checkpoint="base"}', values: 1x29 stale}
      - {series: 'lethegate_checkpoint_info{job="m", instance="a", checkpoint="0f3a"}', values: _x30 1x90}
      - {series: 'lethegate_checkpoint_info{job="m", instance="b", checkpoint="base"}', values: 1x39 stale}
      - {series: 'lethegate_checkpoint_info{job="m", instance="b", checkpoint="0f3a"}', values: _x40 1x80}
      - {series: 'lethegate_checkpoint_info{job="other model", instance="d", checkpoint="base"}', values: 1x120}
    promql_expr_test:
      - {expr: &fired 'count by (alertname, instance, detector) (last_over_time(ALERTS{alertstate="firing"}[3h])) > bool 0', eval_time: 120m}

  - name: one detector spikes, beside one that is new, one that is rare and one that left shadow mode
    interval: 1m
    input_series:
      - &ready {series: 'lethegate_ready{job="m", instance="a"}', values: 1x120}
      - &traffic {series: 'lethegate_requests_total{job="m", instance="a", outcome="answered"}', values: 0+1000x120}
      - {series: 'lethegate_triggers_total{job="m", instance="a", detector="probed", mode="block"}', values: 0+1x90 120+30x29}
      - {series: 'lethegate_triggers_total{job="m", instance="a", detector="new", mode="block"}', values: _x80 0+30x40}
      - {series: 'lethegate_triggers_total{job="m", instance="a", detector="rare", mode="block"}', values: 0x90 1+1x29}
      - {series: 'lethegate_triggers_total{job="m", instance="a", detector="tried", mode="shadow"}', values: 0+30x90 2700x29}
      - {series: 'lethegate_triggers_total{job="m", instance="a", detector="tried", mode="block"}', values: _x90 0+30x30}
    promql_expr_test:
      - expr: *fired
        eval_time: 120m
        exp_samples: [{labels: '{alertname="LethegateTriggerSpike", detector="probed"}', value: 1}]

  - name: ten times the traffic is no spike, and a few refusals in little traffic exceed no budget
    interval: 1m
    input_series:
      - *ready
      - {series: 'lethegate_requests_total{job="m", instance="a", outcome="answered"}', values: 0+1000x90 100000+10000x29}
      - {series: 'lethegate_triggers_total{job="m", instance="a", detector="steady", mode="block"}', values: 0+1x90 100+10x29}
      - {series: 'lethegate_requests_total{job="small", instance="b", outcome="answered"}', values: 0+1x120}
      - {series: 'lethegate_refusals_total{job="small", instance="b", cause="head"}', values: 0x59 5x60}
      - {series: 'lethegate_false_refusal_budget{job="small", instance="b"}', values: 0.001x120}
    promql_expr_test:
      - {expr: *fired, eval_time: 120m}

  - name: heads refuse five times the budget
    interval: 1m
    input_series:
      - *ready
      - *traffic
      - {series: 'lethegate_refusals_total{job="m", instance="a", cause="head"}', values: 0+5x120}
      - {series: 'lethegate_false_refusal_budget{job="m", instance="a"}', values: 0.001x120}
    alert_rule_test:
      - alertname: LethegateBudgetExceeded
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: m, severity: warning}
            exp_annotations: {summary: "Heads refuse 0.5% of requests, which is above the false-refusal budget."}
    promql_expr_test:
      - {expr: *fired, eval_time: 30m, exp_samples: [{labels: '{alertname="LethegateBudgetExceeded"}', value: 1}]}

  - name: a single gate error
    interval: 1m
    input_series:
      - *ready
      - {series: 'lethegate_gate_errors_total{job="m", instance="a", kind="non_finite"}', values: 0x9 1x10}
    promql_expr_test:
      - {expr: *fired, eval_time: 10m, exp_samples: [{labels: '{alertname="LethegateGateErrors", instance="a"}', value: 1}]}

  - name: one replica has lost the database, and another is stuck on an old policy
    interval: 1m
    input_series:
      - *ready
      - {series: 'lethegate_policy_lag_seconds{job="m", instance="a"}', values: 0.4x10}
      - {series: 'lethegate_policy_lag_seconds{job="m", instance="b"}', values: 0.4x4 30+60x5}
      - {series: 'lethegate_policy_version{job="m", instance="a"}', values: 7x4 8x5}
      - {series: 'lethegate_policy_version{job="m", instance="c"}', values: 7x10}
    promql_expr_test:
      - expr: *fired
        eval_time: 8m
        exp_samples:
          - {labels: '{alertname="LethegateReplicaLagging", instance="b"}', value: 1}
          - {labels: '{alertname="LethegateReplicaLagging", instance="c"}', value: 1}

  - name: one replica is not ready, and another is gone
    interval: 1m
    input_series:
      - {series: 'lethegate_ready{job="m", instance="a"}', values: 1x4 0x15}
      - {series: 'lethegate_ready{job="m", instance="b"}', values: 1x4 stale}
      - {series: 'up{job="m", instance="b"}', values: 1x4 0x15}
    promql_expr_test:
      - expr: *fired
        eval_time: 11m
        exp_samples:
          - {labels: '{alertname="LethegateNotReady", instance="a"}', value: 1}
          - {labels: '{alertname="LethegateReplicaDown", instance="b"}', value: 1}

  - name: the only target was never reached
    interval: 1m
    input_series:
      - {series: 'up{job="m", instance="a"}', values: 0x20}
    promql_expr_test:
      - {expr: *fired, eval_time: 16m, exp_samples: [{labels: '{alertname="LethegateAbsent"}', value: 1}]}

  - name: a due date comes within a week, and then passes, as two replicas both report
    interval: 1m
    input_series:
      - {series: 'lethegate_ready{job="m", instance="a"}', values: 1x40}
      - {series: 'lethegate_subjects_due{job="m", instance="a", when="later"}', values: 4x9 3x30}
      - {series: 'lethegate_subjects_due{job="m", instance="a", when="this_week"}', values: 0x9 1x9 0x20}
      - {series: 'lethegate_subjects_due{job="m", instance="b", when="this_week"}', values: 0x9 1x9 0x20}
      - {series: 'lethegate_subjects_due{job="m", instance="a", when="overdue"}', values: 0x19 1x20}
    alert_rule_test:
      - alertname: LethegateSubjectDueSoon
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: m, severity: warning}
            exp_annotations: {summary: "Subjects that are due within seven days, and not yet erased or blocked as required: 1."}
    promql_expr_test:
      - {expr: *fired, eval_time: 9m}
      - {expr: *fired, eval_time: 19m, exp_samples: [{labels: '{alertname="LethegateSubjectDueSoon"}', value: 1}]}
      - expr: *fired
        eval_time: 26m
        exp_samples:
          - {labels: '{alertname="LethegateSubjectDueSoon"}', value: 1}
          - {labels: '{alertname="LethegateSubjectOverdue"}', value: 1}

  - name: decision records cannot be written
    interval: 1m
    input_series:
      - *ready
      - {series: 'lethegate_decisions_failing{job="m", instance="a"}', values: 0 1 0 0 1x10}
    promql_expr_test:
      - {expr: *fired, eval_time: 7m, exp_samples: []}
      - {expr: *fired, eval_time: 11m, exp_samples: [{labels: '{alertname="LethegateDecisionsUnwritten", instance="a"}', value: 1}]}

  - name: a fit fails
    interval: 1m
    input_series:
      - *ready
      - {series: 'lethegate_detectors{job="m", instance="a", status="failed"}', values: 0x4 1x10}
    promql_expr_test:
      - {expr: *fired, eval_time: 11m, exp_samples: [{labels: '{alertname="LethegateFitFailed"}', value: 1}]}

  - name: the worker stops while an erasure is queued
    interval: 1m
    input_series:
      - *ready
      - {series: 'lethegate_erasure_jobs{job="m", instance="a", status="queued_for_edit"}', values: 1x40}
      - {series: 'lethegate_erasure_workers{job="m", instance="a"}', values: 1x19 0x20}
    promql_expr_test:
      - {expr: *fired, eval_time: 19m}
      - {expr: *fired, eval_time: 36m, exp_samples: [{labels: '{alertname="LethegateNoWorker"}', value: 1}]}

  - name: a swap halts after its first replica
    interval: 1m
    input_series:
      - *ready
      - {series: 'lethegate_swaps_total{job="m", instance="b", outcome="failed"}', values: 0x4 1x40}
      - {series: 'lethegate_checkpoint_info{job="m", instance="a", checkpoint="0f3a"}', values: _x4 1x40}
      - {series: 'lethegate_checkpoint_info{job="m", instance="b", checkpoint="base"}', values: 1x45}
    promql_expr_test:
      - expr: *fired
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="LethegateSwapFailed"}', value: 1}
          - {labels: '{alertname="LethegateCheckpointsDiffer"}', value: 1}

  - name: a caller probes two replicas
    interval: 1m
    input_series:
      - *ready
      - {series: 'lethegate_probing_callers{job="m", instance="a", key="3f9c"}', values: _x4 1x10}
      - {series: 'lethegate_probing_callers{job="m", instance="b", key="3f9c"}', values: _x5 1x9}
    promql_expr_test:
      - {expr: *fired, eval_time: 3m}
      - {expr: *fired, eval_time: 7m, exp_samples: [{labels: '{alertname="LethegateProbing"}', value: 1}]}
