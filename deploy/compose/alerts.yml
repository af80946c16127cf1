groups:
  - name: tensord
    rules:
      - alert: TensordDown
        expr: up{job="tensord"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is down, or still recovering its data."

      - alert: TensordStorageFailed
        expr: tensord_storage_failed == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} refuses changes. Check its disk, then restart it."

      - alert: TensordSnapshotsFail
        expr: increase(tensord_snapshot_failures_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} could not save a snapshot. Its log says why."

      # An idle server takes no snapshots, so age alone is no fault.
      - alert: TensordSnapshotIsStale
        expr: tensord_snapshot_age_seconds > 3600 and increase(tensord_changes_total[1h]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has changes, and no snapshot from the last hour."

      - alert: TensordMemoryIsNearlyFull
        expr: tensord_memory_used_bytes / tensord_memory_limit_bytes > 0.9
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of --max-memory."

      - alert: TensordRefusesRequests
        expr: sum by (instance, status) (rate(tensord_requests_total{status=~"5.."}[2m])) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps answering {{ $labels.status }}."

      - alert: TensordDiskIsSlow
        expr: rate(tensord_log_sync_seconds_total[5m]) / rate(tensord_log_syncs_total[5m]) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} needs {{ $value | humanizeDuration }} to sync its log."
