# The thresholds are examples. Every worker counts the whole cluster's events and slates, so those
# are joined with `max`. Calls are each worker's own, and are joined with `sum`.
groups:
  - name: tidefeed-figures
    rules:
      - record: job:tidefeed_events:rate5m
        expr: max by (job) (rate(tidefeed_events_total[5m]))
      - record: job:tidefeed_click_rate:ratio1h
        expr: >-
          max by (job) (rate(tidefeed_clicks_total[1h]))
          / max by (job) (rate(tidefeed_shown_items_total[1h]))
      - record: job:tidefeed_fallback_share:ratio1h
        expr: >-
          max by (job) (rate(tidefeed_fallback_slates_total[1h]))
          / max by (job) (rate(tidefeed_slates_total[1h]))
      - record: job_source:tidefeed_source_items:rate1h
        expr: max by (job, source) (rate(tidefeed_source_items_total[1h]))

  - name: tidefeed-alerts
    rules:
      - alert: TidefeedDown
        expr: up{job="tidefeed"} == 0 or tidefeed_ready == 0
        for: 5m
        annotations:
          summary: "{{ $labels.instance }} is down or not ready; /readyz gives the reason"
      - alert: TidefeedRefusesCalls
        expr: >-
          sum by (instance) (rate(tidefeed_calls_total{route=~"/v1/.*", status=~"429|5.."}[5m]))
          / sum by (instance) (rate(tidefeed_calls_total{route=~"/v1/.*"}[5m])) > 0.01
        for: 5m
        annotations:
          summary: "{{ $labels.instance }} refuses over 1% of its calls"
      - alert: TidefeedIsSlow
        expr: histogram_quantile(0.99, rate(tidefeed_loop_wait_seconds_bucket[5m])) > 0.05
        for: 10m
        annotations:
          summary: "Calls wait over 50 ms on {{ $labels.instance }}; add a worker"
      - alert: TidefeedLags
        expr: histogram_quantile(0.9, rate(tidefeed_lag_seconds_bucket[5m])) > 5
        for: 5m
        annotations:
          summary: "{{ $labels.instance }} learns events over 5 s after they arrive"
      - alert: TidefeedGetsNoEvents
        expr: job:tidefeed_events:rate5m == 0
        for: 30m
        annotations:
          summary: No event has been learned for half an hour
      - alert: TidefeedRejectsEvents
        expr: >-
          rate(tidefeed_posted_events_total{outcome="rejected"}[5m]) > 1
          or rate(tidefeed_dead_letters_total[5m]) > 1
        for: 10m
        annotations:
          summary: "{{ $labels.instance }} rejects events; a sender's format may have changed"
      - alert: TidefeedListsAreNotPersonal
        expr: job:tidefeed_fallback_share:ratio1h > 0.9
        for: 1h
        annotations:
          summary: Nine lists in ten are fallbacks; events and requests may use different user ids
      - alert: TidefeedClickRateHasHalved
        expr: job:tidefeed_click_rate:ratio1h < 0.5 * (job:tidefeed_click_rate:ratio1h offset 1w)
        for: 2h
        annotations:
          summary: The click rate is under half of last week's
      - alert: TidefeedModelIsOld
        expr: time() - tidefeed_model_trained_timestamp_seconds > 7 * 86400
        annotations:
          summary: "{{ $labels.model }} has not been refreshed for a week"
