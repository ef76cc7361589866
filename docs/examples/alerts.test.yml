# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: only the host whose passes stopped is named
    interval: 1m
    input_series:
      - { series: 'genesis_last_pass_timestamp_seconds{instance="well"}', values: 0+60x20 }
      - { series: 'genesis_last_pass_timestamp_seconds{instance="stopped"}', values: 0+60x4 240x16 }
      - { series: 'genesis_pass_overdue_seconds{instance="well"}', values: 300x20 }
      - { series: 'genesis_pass_overdue_seconds{instance="stopped"}', values: 300x20 }
    alert_rule_test:
      - { eval_time: 9m, alertname: GenesisScheduleStopped, exp_alerts: [] }
      - eval_time: 13m
        alertname: GenesisScheduleStopped
        exp_alerts:
          - exp_labels: { instance: stopped, severity: critical }
            exp_annotations: { summary: "genesis has stopped running passes on stopped. Run `genesis doctor` there." }

  - name: only the session that was given up is named, and only while it is
    interval: 1m
    input_series:
      - { series: 'genesis_session_episode{instance="a",session="api",rule="wedge",standing="gave-up"}', values: 1 1 stale }
      - { series: 'genesis_session_episode{instance="a",session="web",rule="wedge",standing="pending"}', values: 1x5 }
      - { series: 'genesis_fleet_stops{instance="a"}', values: 1x5 }
      - { series: 'genesis_fleet_stops{instance="b"}', values: 0x5 }
    alert_rule_test:
      - eval_time: 1m
        alertname: GenesisFleetStopped
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations: { summary: "A rule or limit is stopped for every session on a. See `genesis status`." }
      - eval_time: 1m
        alertname: GenesisSessionGaveUp
        exp_alerts:
          - exp_labels: { instance: a, session: api, rule: wedge, standing: gave-up, severity: critical }
            exp_annotations: { summary: "The rule wedge gave up on api on a." }
      - { eval_time: 3m, alertname: GenesisSessionGaveUp, exp_alerts: [] }

  - name: trouble that lasts is named, and trouble that passes is not
    interval: 1m
    input_series:
      - { series: 'genesis_faults{instance="a"}', values: 1x20 }
      - { series: 'genesis_faults{instance="b"}', values: 1x5 0x15 }
      - { series: 'genesis_messages_waiting{instance="a",channel="phone"}', values: 2x20 }
      - { series: 'genesis_messages_waiting{instance="b",channel="phone"}', values: 0x14 1x5 }
    alert_rule_test:
      - eval_time: 16m
        alertname: GenesisFault
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations: { summary: "genesis has a fault on a. Run `genesis doctor` there." }
      - eval_time: 16m
        alertname: GenesisMessagesStuck
        exp_alerts:
          - exp_labels: { instance: a, channel: phone, severity: warning }
            exp_annotations: { summary: "Messages from a do not reach the channel phone." }
