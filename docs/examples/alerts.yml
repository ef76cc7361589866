# Prometheus alert rules for `genesis metrics`. See ../monitoring.md.
groups:
  - name: genesis
    rules:
      - alert: GenesisScheduleStopped
        expr: time() - genesis_last_pass_timestamp_seconds > genesis_pass_overdue_seconds
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "genesis has stopped running passes on {{ $labels.instance }}. Run `genesis doctor` there."

      - alert: GenesisSessionGaveUp
        expr: genesis_session_episode{standing="gave-up"} > 0
        labels: { severity: critical }
        annotations:
          summary: "The rule {{ $labels.rule }} gave up on {{ $labels.session }} on {{ $labels.instance }}."

      - alert: GenesisFleetStopped
        expr: genesis_fleet_stops > 0
        labels: { severity: critical }
        annotations:
          summary: "A rule or limit is stopped for every session on {{ $labels.instance }}. See `genesis status`."

      - alert: GenesisFault
        expr: genesis_faults > 0 or genesis_rules_valid == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "genesis has a fault on {{ $labels.instance }}. Run `genesis doctor` there."

      - alert: GenesisMessagesStuck
        expr: genesis_messages_waiting > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Messages from {{ $labels.instance }} do not reach the channel {{ $labels.channel }}."
