# Every host reports the whole bus, so these take the max over hosts, and never the sum.
# Give each bus its own job, with a name that starts with "crossbus".

groups:
  - name: crossbus
    rules:
      - alert: CrossbusDown
        expr: up{job=~"crossbus.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped: its daemon or its database is down."

      - alert: CrossbusUnhealthy
        expr: min by (job) (crossbus_healthy) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The bus needs attention. `bus status` says why."

      - alert: CrossbusQueueSlow
        expr: max by (job, bot) (crossbus_oldest_wait_seconds) > 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A message to {{ $labels.bot }} has waited for over 30 minutes."

      - alert: CrossbusFailures
        expr: |
          max by (job, bot) (
            sum without (outcome) (increase(crossbus_messages_total{outcome=~"failed|abandoned"}[30m])) >= 3
            and
            sum without (outcome) (increase(crossbus_messages_total{outcome=~"failed|abandoned"}[30m]))
              > 0.25 * sum without (outcome) (increase(crossbus_messages_total[30m]))
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over a quarter of the messages to {{ $labels.bot }} fail."

      - alert: CrossbusDeadLetters
        expr: max by (job) (crossbus_dead_letters) > 0
        labels: {severity: warning}
        annotations:
          summary: "Some notifications never arrived. See `bus deliveries`."

      - alert: CrossbusDecisionsWaiting
        expr: max by (job) (crossbus_decisions_open) > 0
        for: 4h
        labels: {severity: info}
        annotations:
          summary: "Decisions have been waiting for four hours. See `bus decisions`."

      - alert: CrossbusSpending
        expr: sum by (job) (max by (job, bot) (increase(crossbus_cost_usd_total[1h]))) > 20
        labels: {severity: warning}
        annotations:
          summary: "The bots have spent over $20 in an hour. See `bus costs`."
