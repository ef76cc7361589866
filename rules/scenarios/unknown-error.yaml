name: an unknown error that passes costs one nudge
rule: unknown-error
sessions:
  - { name: api, like: healthy }
  - { name: refused, like: healthy, facts: { error: { class: policy, verified: true } } }
timeline:
  - { at: 0s, session: api, error: "API Error: 400 The flux is out of order" }
  - { at: 1m, session: api, event: reply }
expect: [{ kind: acted, action: nudge, at: 30s }, { kind: recovered, at: 1m }]
forbid: [{ session: refused }, { kind: escalated }]
---
name: a conversation that fails before and after a successful trial is replaced
rule: unknown-error
sessions: [{ name: api, like: healthy }]
timeline:
  - { at: 0s, error: &error "API Error: 400 The flux is out of order" }
  - { at: 1m, error: *error }
  - { at: 2m, error: *error }
  - { at: 4m, error: *error }
  - { at: 250s, event: reply }
  - { at: 5m, error: *error }
  - { at: 6m, event: reply }
expect:
  - { kind: acted, action: nudge, count: 3 }
  - { kind: acted, action: respawn-trial, at: 4m }
  - { kind: acted, action: respawn-reopen, at: 255s }
  - { kind: acted, action: respawn-fresh, at: 5m }
  - { kind: recovered, at: 6m, count: 1 }
forbid: [{ kind: escalated }]
---
name: if the trial fails too, the old conversation is reopened and retried slowly
rule: unknown-error
sessions: [{ name: api, like: healthy }]
timeline:
  - { at: 0s, error: &error "API Error: 400 The flux is out of order" }
  - { at: 1m, error: *error }
  - { at: 2m, error: *error }
  - { at: 4m, error: *error }
  - { at: 250s, error: *error }
  - { at: 5m, error: *error }
  - { at: 36m, event: reply }
expect:
  - { kind: acted, action: respawn-trial, at: 4m }
  - { kind: acted, action: respawn-reopen, at: 255s }
  - { kind: escalated, at: 5m, detail: The flux is out of order }
  - { kind: acted, action: nudge, at: 35m }
  - { kind: recovered, at: 36m }
forbid: [{ action: respawn-fresh }, { action: respawn-rewind }]
---
name: replies in another session make a trial needless, and a replacement that fails too is undone
rule: unknown-error
sessions: [{ name: api, like: healthy }, { name: web, like: healthy }]
timeline:
  - { at: 0s, session: api, error: &error "API Error: 400 The flux is out of order" }
  - { at: 1m, session: api, error: *error }
  - { at: 2m, session: api, error: *error }
  - { at: 3m, session: web, event: reply }
  - { at: 4m, session: api, error: *error }
  - { at: 5m, session: api, error: *error }
  - { at: 6m, session: api, error: *error }
expect:
  - { kind: acted, action: respawn-fresh, at: 4m }
  - { kind: acted, action: respawn-reopen, at: 5m }
  - { kind: escalated, at: 6m }
forbid: [{ action: respawn-trial }, { kind: gave-up }]
---
name: genesis leaves a trial only after it has been idle for two seconds
rules: |
  rule.leave = { when = "session.in_trial", do = ["respawn-reopen"], stage = "live" }
rule: leave
every: 1s
until: 10s
sessions:
  - { name: api, like: healthy, facts: { session: { in_trial: true, predecessor: old, can_reopen: true } } }
timeline:
  - { at: 0s, session: api, facts: { session.state_for: 0s } }
expect:
  - { kind: acted, action: respawn-reopen, at: 2s }
