name: an overloaded provider is tried again with backoff, and then a person is told
rule: transient
every: 30s
sessions: [{ name: api, like: healthy }]
timeline:
  - { at: 0s, error: &overloaded "API Error: Repeated 529 Overloaded errors." }
  - { at: 1m, error: *overloaded }
  - { at: 2m, error: *overloaded }
  - { at: 4m, error: *overloaded }
  - { at: 8m, error: *overloaded }
  - { at: 13m, error: *overloaded }
  - { at: 44m, event: reply }
expect:
  - { kind: acted, action: nudge, at: 30s }
  - { kind: acted, at: 1m30s }
  - { kind: acted, at: 3m30s }
  - { kind: acted, at: 7m30s }
  - { kind: acted, at: 12m30s }
  - { kind: escalated, at: 13m }
  - { kind: acted, at: 43m }
  - { kind: recovered, at: 44m }
  - { kind: acted, count: 6 }
---
name: a client that retries by itself, or has healed, is left alone
rule: transient
sessions:
  - { name: retrying, like: healthy, facts: { error.class: transient, session.state: busy, provider.account: a } }
  - { name: heals, like: healthy, facts: { error.class: transient, provider.account: b } }
  - { name: well, like: healthy }
timeline: [{ at: 25s, session: heals, event: reply }]
until: 2m
expect: [{ kind: false-alarm, session: heals }]
forbid: [{ kind: acted }, { session: retrying }, { session: well }]
---
name: an account cools down after an error in any of its sessions
rule: wedge
sessions:
  - { name: api, like: healthy, facts: { error: { class: poisoned, verified: true, age: 1m } } }
  - { name: web, like: healthy, facts: { error.class: transient, session.attended: true } }
expect:
  - { kind: parked, detail: provider, at: 0s }
  - { kind: acted, at: 30s }
---
name: the menu that an outage opens is closed without switching anything
rule: transient-menu
sessions:
  - { name: outage, like: healthy, facts: { error.class: transient, session: { state: waiting, waiting_for: limit } } }
  - { name: asking, like: healthy, facts: { error.class: transient, session: { state: waiting, waiting_for: question } } }
expect: [{ kind: acted, session: outage, action: wait-for-reset, at: 30s }]
forbid: [{ session: asking }]
---
name: an error that may be permanent gets three nudges before its history is tested
rule: transient
sessions: [{ name: api, like: healthy }]
timeline:
  - { at: 10s, error: &cut "API Error: Claude's response exceeded the 32000 output token maximum." }
  - { at: 1m, error: *cut }
  - { at: 3m, error: *cut }
  - { at: 6m, error: *cut }
expect:
  - { kind: acted, action: nudge, count: 3 }
  - { kind: acted, action: respawn-trial, at: 6m }
---
name: an error that all sessions of the account have is an outage, and each goes on when one gets a reply
rule: transient
rules: |
  let.first_retry = "5s"
  let.last_retry = "20s"
sessions: [{ name: api, like: healthy }, { name: web, like: healthy }]
timeline:
  - { at: 0s, error: &error "API Error: 500 Internal server error" }
  - { at: 30s, error: *error }
  - { at: 1m, error: *error }
  - { at: 90s, error: *error }
  - { at: 2m, error: *error }
  - { at: 150s, error: *error }
  - { at: 10m, session: web, event: reply }
expect:
  - { kind: escalated, session: api, detail: 500 Internal server error }
  - { kind: acted, session: api, action: nudge, at: 10m }
forbid: [{ action: respawn-trial }, { action: respawn-fresh }, { action: respawn-rewind }]
