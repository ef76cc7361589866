name: a usage limit is waited out, by its menu's waiting row
rule: usage-limit
every: 1m
now: 2027-01-02T01:00:00Z
sessions: [{ name: api, like: healthy }, { name: well, like: healthy, facts: { provider.account: other } }]
timeline:
  - at: 1m
    session: api
    error: You've hit your 5-hour limit · resets 2am (UTC)
    facts: { session: { state: waiting, waiting_for: limit, input: none } }
  - { at: 1h4m, session: api, event: reply }
expect:
  - { kind: acted, action: wait-for-reset, at: 1m }
  - { kind: acted, action: nudge, at: 1h3m }
  - { kind: recovered }
  - { kind: acted, count: 2 }
forbid: [{ session: well }, { kind: escalated }]
---
name: a client that goes on by itself after the reset is not nudged
rule: usage-limit
every: 1m
sessions: [{ name: api, like: healthy, facts: { error: { class: usage_limit, resets_in: 5m } } }]
timeline: [{ at: 7m, event: reply }]
until: 10m
expect: [{ kind: resolved, at: 7m }]
forbid: [{ kind: acted }]
---
name: a limit with no reset time is probed, less often after each failure
rule: usage-limit
every: 5m
sessions:
  - { name: first, like: healthy, facts: { provider.account: a, error: { class: usage_limit, repeats: 1 } } }
  - { name: third, like: healthy, facts: { provider.account: b, error: { class: usage_limit, repeats: 3 } } }
  - { name: twentieth, like: healthy, facts: { provider.account: c, error: { class: usage_limit, repeats: 20 } } }
expect:
  - { kind: acted, session: first, at: 15m }
  - { kind: acted, session: third, at: 45m }
  - { kind: acted, session: twentieth, at: 2h }
---
name: a person is told of a long wait
rule: usage-limit-long
sessions:
  - { name: weekly, like: healthy, facts: { error: { class: usage_limit, resets_in: 12h1m } } }
  - { name: daily, like: healthy, facts: { error: { class: usage_limit, resets_in: 12h } } }
until: 2m
expect: [{ kind: escalated, session: weekly, count: 1 }]
forbid: [{ session: daily }]
---
name: a limit with no reset time is told once it has lasted, through all the tries
rule: usage-limit-lasting
every: 1m
sessions:
  - { name: unknown, like: healthy }
  - { name: known, like: healthy, facts: { provider.account: other } }
timeline:
  - { at: 1m, session: unknown, error: &limit "API Error: Request rejected (429) · Too many tokens per day" }
  - { at: 1m, session: known, error: "You've hit your session limit · resets 5am (UTC)" }
  - { at: 20m, session: unknown, error: *limit }
  - { at: 1h, session: unknown, error: *limit }
  - { at: 110m, session: unknown, error: *limit }
  - { at: 3h, session: unknown, error: *limit }
until: 190m
expect: [{ kind: escalated, session: unknown, at: 121m }, { kind: escalated, count: 1 }]
forbid: [{ session: known }]
