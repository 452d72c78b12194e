# A job is one model's replicas. docs/how-to/monitor.md says what to do about each alert.
groups:
  - name: lethegate
    rules:
      - alert: LethegateTriggerSpike
        # Shares of requests, so that more traffic alone is no spike. A new detector has no past to compare with.
        expr: |
          sum by (job, detector) (increase(lethegate_triggers_total[10m]))
            / on (job) group_left sum by (job) (increase(lethegate_requests_total{outcome=~"answered|refused"}[10m]))
          > 5 * sum by (job, detector) (increase(lethegate_triggers_total[1h] offset 10m))
            / on (job) group_left sum by (job) (increase(lethegate_requests_total{outcome=~"answered|refused"}[1h] offset 10m))
          and sum by (job, detector) (increase(lethegate_triggers_total[10m])) >= 20
          and on (job, detector) lethegate_triggers_total offset 70m
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Detector {{ $labels.detector }} triggers over five times as often as in the hour before.

      - alert: LethegateBudgetExceeded
        # Rightful refusals count too, since the server cannot tell them from false ones.
        expr: |
          sum by (job) (increase(lethegate_refusals_total{cause="head"}[1h]))
            / sum by (job) (increase(lethegate_requests_total{outcome=~"answered|refused"}[1h]))
          > max by (job) (lethegate_false_refusal_budget)
          and sum by (job) (increase(lethegate_refusals_total{cause="head"}[1h])) >= 20
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Heads refuse {{ $value | humanizePercentage }} of requests, which is above the false-refusal budget.

      - alert: LethegateGateErrors
        expr: sum by (job, instance) (increase(lethegate_gate_errors_total[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: The gate on {{ $labels.instance }} could not score some requests, which failed.

      - alert: LethegateReplicaLagging
        # Against a minute ago, since replicas are scraped at different moments.
        expr: |
          lethegate_policy_lag_seconds > 5
          or lethegate_policy_version < on (job) group_left max by (job) (lethegate_policy_version offset 1m)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Replica {{ $labels.instance }} is behind the newest policy, or cannot confirm that it has it.

      - alert: LethegateNotReady
        expr: lethegate_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Replica {{ $labels.instance }} answers 503, as it cannot enforce the policy.

      - alert: LethegateReplicaDown
        # A target is known by having had Lethegate's metrics, whatever its job is called.
        expr: up == 0 and on (job, instance) last_over_time(lethegate_ready[1d])
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Replica {{ $labels.instance }} cannot be scraped.

      - alert: LethegateAbsent
        expr: absent(lethegate_ready)
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: Prometheus sees no Lethegate server, so the other alerts are blind.

      - alert: LethegateSubjectDueSoon
        expr: max by (job) (lethegate_subjects_due{when="this_week"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Subjects that are due within seven days, and not yet erased or blocked as required: {{ $value }}."

      - alert: LethegateSubjectOverdue
        expr: max by (job) (lethegate_subjects_due{when="overdue"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Subjects that are past their due date, and not erased or blocked as required: {{ $value }}."

      - alert: LethegateDecisionsUnwritten
        expr: lethegate_decisions_failing == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Replica {{ $labels.instance }} cannot store decision records, so exempt keys get no exemption.

      - alert: LethegateFitFailed
        expr: max by (job) (lethegate_detectors{status="failed"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A forget set could not be fitted, so only its names and any older heads are in force.

      - alert: LethegateNoWorker
        expr: >
          max by (job) (lethegate_erasure_jobs{status=~"queued_for_discovery|discovering|queued_for_edit|editing"}) > 0
          and max by (job) (lethegate_erasure_workers) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Erasures are waiting, and no worker is running.

      - alert: LethegateSwapFailed
        expr: sum by (job) (increase(lethegate_swaps_total{outcome="failed"}[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A swap failed, so its checkpoint is not the one being served.

      - alert: LethegateCheckpointsDiffer
        expr: count by (job) (count by (job, checkpoint) (lethegate_checkpoint_info)) > 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Replicas have served different weights for half an hour.

      - alert: LethegateProbing
        expr: max by (job, key) (lethegate_probing_callers) > 0
        labels: {severity: warning}
        annotations:
          summary: A caller with key {{ $labels.key }} keeps rephrasing after refusals, and is being slowed.
