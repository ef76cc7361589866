name: what only a person can mend is told once, and never retried
rule: needs-person
every: 15s
sessions:
  - { name: key, like: healthy, facts: { error: { class: auth, verified: true } } }
  - { name: credit, like: healthy, facts: { error: { class: billing, verified: true } } }
  - { name: refusal, like: healthy, facts: { error: { class: policy, verified: true } } }
  - { name: unverified, like: healthy, facts: { error.class: policy } }
  - { name: asking, like: healthy, facts: { session: { state: waiting, waiting_for: permission }, dialog.text: Run make? } }
  - { name: starting, like: healthy, facts: { session.state: starting } }
  - { name: unreadable, like: healthy, facts: { session.state: null, error.class: null } }
until: 11m
expect:
  - { kind: escalated, session: key, at: 0s, detail: sign in, count: 1 }
  - { kind: escalated, session: credit, at: 0s, detail: billing, count: 1 }
  - { kind: escalated, session: refusal, at: 0s, detail: policy, count: 1 }
  - { kind: escalated, session: unverified, at: 45s, count: 1 }
  - { kind: escalated, session: asking, at: 10m, detail: "permission. genesis has left it as it is. “Run make?”", count: 1 }
  - { kind: escalated, session: starting, at: 10m, count: 1 }
  - { kind: escalated, session: unreadable, at: 10m, count: 1 }
  - { kind: escalated, count: 7 }
---
name: a dialog that is answered in time needs nobody
rule: needs-person
every: 1m
sessions:
  - { name: asking, like: healthy, facts: { session: { state: waiting, waiting_for: question } } }
  - { name: well, like: healthy }
timeline: [{ at: 9m, session: asking, event: reply }]
until: 11m
expect: [{ kind: false-alarm, session: asking }]
forbid: [{ kind: escalated }, { session: well }]
---
name: sessions that stopped on their login go on once another of the account has had a reply
rule: login-renewed
sessions:
  - { name: renewed, like: healthy }
  - { name: waiting, like: healthy }
  - { name: elsewhere, like: healthy, facts: { provider.account: other } }
timeline:
  - { at: 10s, error: "API Error: 401 OAuth token has expired. · Please run /login" }
  - { at: 1m, session: renewed, event: reply }
  - { at: 70s, session: waiting, event: reply }
expect:
  - { kind: acted, session: waiting, action: nudge, at: 1m }
  - { kind: recovered, session: waiting }
forbid: [{ before: 1m }, { session: elsewhere }, { session: renewed }]
---
name: an agent that is only starting is no alarm
rule: needs-person
sessions: [{ name: api, like: healthy, facts: { session: { state: null, age: 0s } } }]
expect: [{ kind: detected, at: 1m }]
forbid: [{ before: 1m }]
