name: an agent in a loop is told, then handed over, then stopped
rule: loop
sessions: [{ name: api, like: healthy, facts: { session: { state: busy, hooked: true }, loop.calls: "Bash: make" } }]
timeline:
  - { at: 10s, facts: { loop.repeats: 5 } }
  - { at: 20s, facts: { loop.repeats: 6 } }
  - { at: 22s, hook: { event: tool } }
  - { at: 30s, facts: { loop: { repeats: 11, repeats_since_step: 5 } } }
  - { at: 40s, facts: { loop: { repeats: 12, repeats_since_step: 6 } } }
  - { at: 50s, facts: { loop: { repeats: 0, new_calls: 24 } } }
  - { at: 1m, facts: { loop: { repeats: 18, repeats_since_step: 6, new_calls: 0 } } }
until: 5m
expect:
  - { kind: acted, action: loop-notice, at: 22s }
  - { kind: acted, action: respawn-looping, at: 40s }
  - { kind: escalated, at: 1m, detail: "Bash: make" }
  - { kind: acted, action: interrupt, at: 1m }
  - { kind: escalated, count: 1 }
forbid: [{ before: 20s }, { rule: unfinished }]
---
name: one without hooks is interrupted and told, and is left alone once it does other things
rule: loop
sessions: [{ name: api, like: healthy, facts: { session.state: busy, loop.repeats: 6 } }]
timeline:
  - { at: 10s, event: reply, facts: { session.state: busy, loop: { repeats: 0, new_calls: 25 } } }
expect:
  - { kind: acted, action: interrupt, at: 0s }
  - { kind: acted, action: nudge-looping, at: 0s }
  - { kind: recovered, at: 10s }
---
name: a compaction after every few calls is a loop, and polling is none
rule: loop
sessions:
  - { name: thrashing, like: healthy, facts: { session.state: busy, loop.calls_per_compaction: 5 } }
  - { name: reading, like: healthy, facts: { session.state: busy, loop.calls_per_compaction: 6 } }
  - { name: polling, like: healthy, facts: { session.state: busy, loop: { repeats: 100, polling: true } } }
timeline: [{ at: 10s, session: thrashing, facts: { loop.compactions_since_step: 2 } }]
expect:
  - { kind: acted, session: thrashing, action: nudge-looping, at: 0s }
  - { kind: acted, session: thrashing, action: respawn-looping, at: 10s }
forbid: [{ session: reading }, { session: polling }]
---
name: a loop counts although the client cuts each turn short
rule: loop
sessions:
  - { name: cut, like: healthy, facts: { loop.repeats: 10, error: { class: transient, signature: cut-short } } }
  - { name: overloaded, like: healthy, facts: { loop.repeats: 10, error: { class: transient, signature: overloaded } } }
until: 10s
expect: [{ kind: confirmed, session: cut, at: 0s }]
forbid: [{ session: overloaded }]
---
name: replies that the client keeps continuing are interrupted, although the agent has hooks
rule: loop
sessions:
  - { name: api, like: healthy, facts: { session: { state: busy, hooked: true }, loop.continuations: 3 } }
  - { name: long, like: healthy, facts: { session: { state: busy, hooked: true }, loop.continuations: 2 } }
expect: [{ kind: acted, action: interrupt, session: api }, { kind: acted, action: nudge-looping, session: api }]
forbid: [{ session: long }]
---
name: polling is reported after two hours, and is not interrupted
rule: polling
rules: |
  rule.hang.enabled = false
every: 5m
sessions:
  - { name: api, like: healthy, facts: { session.state: busy, loop: { polling: true, repeats: 9, calls: sleep 60 } } }
  - { name: ends, like: healthy, facts: { session.state: busy, loop: { polling: true, repeats: 9 } } }
timeline: [{ at: 110m, session: ends, facts: { loop.repeats: 0 } }]
expect: [{ kind: escalated, session: api, at: 2h, detail: sleep 60 }]
forbid: [{ kind: escalated, session: ends }, { kind: acted }]
