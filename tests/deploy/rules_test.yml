# For `promtool test rules`. Two hosts report the same bus.
rule_files: [../../deploy/prometheus-rules.yml]
evaluation_interval: 1m

tests:
  - name: a busy, healthy bus raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="crossbus", instance="a"}', values: 1x20 0 1x20}
      - {series: 'up{job="node", instance="a"}', values: 0x40}
      - {series: 'crossbus_healthy{job="crossbus", instance="a"}', values: 1x20 0 0 1x20}
      - {series: 'crossbus_oldest_wait_seconds{job="crossbus", instance="a", bot="coder"}', values: 60x40}
      - {series: 'crossbus_messages_total{job="crossbus", instance="a", bot="coder", outcome="done"}', values: 0+9x40}
      - {series: 'crossbus_messages_total{job="crossbus", instance="a", bot="coder", outcome="failed"}', values: 0+1x40}
      - {series: 'crossbus_messages_total{job="crossbus", instance="a", bot="rare", outcome="failed"}', values: 0x10 1x30}
      - {series: 'crossbus_dead_letters{job="crossbus", instance="a"}', values: 0x40}
      - {series: 'crossbus_decisions_open{job="crossbus", instance="a"}', values: 2x40}
      - {series: 'crossbus_cost_usd_total{job="crossbus", instance="a", bot="coder"}', values: 0+0.4x40}
      - {series: 'crossbus_cost_usd_total{job="crossbus", instance="b", bot="coder"}', values: 0+0.4x40}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[40m])', eval_time: 40m, exp_samples: []}

  - name: each trouble raises one alert
    interval: 1m
    input_series:
      - {series: 'up{job="crossbus", instance="c"}', values: 0x250}
      - {series: 'crossbus_healthy{job="crossbus", instance="a"}', values: 0x250}
      - {series: 'crossbus_healthy{job="crossbus", instance="b"}', values: 0x250}
      - {series: 'crossbus_oldest_wait_seconds{job="crossbus", instance="a", bot="coder"}', values: 0+60x250}
      - {series: 'crossbus_oldest_wait_seconds{job="crossbus", instance="b", bot="coder"}', values: 0+60x250}
      - {series: 'crossbus_messages_total{job="crossbus", instance="a", bot="coder", outcome="done"}', values: 0+2x250}
      - {series: 'crossbus_messages_total{job="crossbus", instance="a", bot="coder", outcome="failed"}', values: 0+1x250}
      - {series: 'crossbus_messages_total{job="crossbus", instance="b", bot="coder", outcome="done"}', values: 0+2x250}
      - {series: 'crossbus_messages_total{job="crossbus", instance="b", bot="coder", outcome="failed"}', values: 0+1x250}
      - {series: 'crossbus_dead_letters{job="crossbus", instance="a"}', values: 1x250}
      - {series: 'crossbus_decisions_open{job="crossbus", instance="a"}', values: 1x250}
      - {series: 'crossbus_cost_usd_total{job="crossbus", instance="a", bot="coder"}', values: 0+0.2x250}
      - {series: 'crossbus_cost_usd_total{job="crossbus", instance="a", bot="lead"}', values: 0+0.2x250}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 245m
        exp_samples:
          - {labels: '{alertname="CrossbusDown"}', value: 1}
          - {labels: '{alertname="CrossbusUnhealthy"}', value: 1}
          - {labels: '{alertname="CrossbusQueueSlow"}', value: 1}
          - {labels: '{alertname="CrossbusFailures"}', value: 1}
          - {labels: '{alertname="CrossbusDeadLetters"}', value: 1}
          - {labels: '{alertname="CrossbusDecisionsWaiting"}', value: 1}
          - {labels: '{alertname="CrossbusSpending"}', value: 1}
    alert_rule_test:
      - alertname: CrossbusFailures
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: crossbus, bot: coder, severity: warning}
            exp_annotations: {summary: Over a quarter of the messages to coder fail.}
