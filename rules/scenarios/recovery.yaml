name: a heartbeat is written every so many tool calls
rule: heartbeat
sessions: [{ name: api, like: healthy }]
timeline:
  - { at: 10s, hook: { event: tool, times: 24 } }
  - { at: 20s, hook: { event: tool } }
  - { at: 30s, hook: { event: stop } }
expect: [{ kind: acted, at: 20s }, { kind: acted, count: 1 }]
---
name: the transcript is copied before a compaction
rule: backup
sessions: [{ name: api, like: healthy }]
timeline:
  - { at: 10s, hook: { event: stop } }
  - { at: 20s, hook: { event: compact, source: auto } }
expect: [{ kind: acted, action: backup, at: 20s }, { kind: acted, count: 1 }]
---
name: a conversation that goes on gets the recovery context, and a new start does not
rule: recover
rules: |
  rule.wedge = { enabled = true, stage = "live" }
sessions:
  - { name: resumed, like: healthy }
  - { name: compacted, like: healthy }
  - { name: respawned, like: healthy, facts: { error: { class: poisoned, verified: true, age: 1h } } }
  - { name: new, like: healthy }
  - { name: cleared, like: healthy }
timeline:
  - { at: 10s, session: resumed, hook: { event: start, source: resume } }
  - { at: 10s, session: compacted, hook: { event: start, source: compact } }
  - { at: 10s, session: respawned, hook: { event: start, source: startup } }
  - { at: 10s, session: new, hook: { event: start, source: startup } }
  - { at: 10s, session: cleared, event: clear, hook: { event: start, source: clear } }
expect:
  - { kind: session-recovery, session: resumed }
  - { kind: session-recovery, session: compacted }
  - { kind: session-recovery, session: respawned }
forbid: [{ session: new }, { session: cleared }]
