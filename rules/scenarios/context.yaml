name: half a context is a warning
rule: context-warning
sessions: [{ name: api, like: healthy, facts: { context.used: 49 } }]
timeline: [{ at: 10s, facts: { context.used: 50 } }]
expect: [{ kind: confirmed, severity: warning, at: 10s }]
forbid: [{ before: 10s }]
---
name: the handoff is written early
rule: context-flush
sessions: [{ name: api, like: healthy, facts: { context.used: 64 } }]
timeline: [{ at: 10s, facts: { context.used: 65 } }]
expect: [{ kind: acted, action: flush, severity: caution, at: 10s }]
forbid: [{ before: 10s }]
---
name: the agent gets a notice, and a new conversation takes over when its turn ends
rule: context-respawn
sessions: [{ name: api, like: healthy, facts: { session.state: busy, context.used: 69 } }]
timeline:
  - { at: 10s, facts: { context.used: 70 } }
  - { at: 20s, hook: { event: tool } }
  - { at: 30s, event: reply }
  - { at: 40s, event: reply }
expect:
  - { kind: acted, action: flush, at: 10s }
  - { kind: parked, action: respawn-fresh }
  - { kind: acted, action: context-notice, at: 20s }
  - { kind: acted, action: respawn-fresh, at: 30s }
  - { kind: recovered, at: 40s }
forbid: [{ before: 10s }]
---
name: a successor that starts nearly full is not handed over again
rule: context-respawn
sessions:
  - { name: hopeless, like: healthy, facts: { context: { used: 75, floor: 65 } } }
  - { name: helped, like: healthy, facts: { context: { used: 75, floor: 64 } } }
expect: [{ kind: acted, action: respawn-fresh, session: helped }]
forbid: [{ session: hopeless }]
---
name: a person is told that handovers cannot help
rule: context-floor
sessions:
  - { name: hopeless, like: healthy, facts: { context: { used: 70, floor: 65 } } }
  - { name: has-room, like: healthy, facts: { context: { used: 69, floor: 65 } } }
  - { name: helped, like: healthy, facts: { context: { used: 70, floor: 64 } } }
expect: [{ kind: escalated, session: hopeless }]
forbid: [{ session: has-room }, { session: helped }]
---
name: a turn that goes on is ended between two tools
rule: context-critical
sessions: [{ name: api, like: healthy, facts: { session.state: busy, context.used: 79 } }]
timeline:
  - { at: 10s, facts: { context.used: 80 } }
  - { at: 20s, hook: { event: tool } }
expect:
  - { kind: confirmed, severity: critical, at: 10s }
  - { kind: acted, action: end-turn, at: 20s }
  - { kind: acted, action: respawn-fresh, at: 20s }
forbid: [{ before: 10s }]
---
name: an agent that ignores the notice has its turn ended
rule: context-critical
every: 1m
sessions:
  - { name: api, like: healthy, facts: { session: { state: busy, notice_age: 0 }, context.used: 70 } }
  - { name: compacted, like: healthy, facts: { session: { state: busy, notice_age: 0 }, context.used: 69 } }
expect: [{ kind: confirmed, session: api, at: 10m }]
forbid: [{ before: 10m }, { session: compacted }]
---
name: a context that is refused is compacted once, and then handed over
rule: context-wall
sessions: [{ name: api, like: healthy }]
timeline:
  - { at: 10s, error: Prompt is too long }
  - { at: 20s, error: Prompt is too long }
  - { at: 30s, event: reply }
expect:
  - { kind: acted, action: compact, at: 10s }
  - { kind: acted, action: nudge, at: 10s }
  - { kind: acted, action: respawn-fresh, at: 20s }
  - { kind: recovered, at: 30s }
  - { action: compact, count: 1 }
forbid: [{ before: 10s }]
---
name: a full context on the screen alone waits out its window
rule: context-wall
sessions:
  - { name: api, like: healthy, facts: { error.class: context_full } }
  - { name: compacting, like: healthy, facts: { error.class: context_full, session.state: busy } }
expect: [{ kind: acted, session: api, action: compact, at: 45s }]
forbid: [{ session: compacting }]
---
name: a context that is full again after every few calls is handed over, and not compacted once more
rule: context-thrash
sessions:
  - { name: thrashing, like: healthy, facts: { error: { class: context_full, verified: true }, loop.calls_per_compaction: 5 } }
  - { name: reading, like: healthy, facts: { error: { class: context_full, verified: true }, loop.calls_per_compaction: 6 } }
until: 2s
expect:
  - { kind: confirmed, session: reading, rule: context-wall }
  - { kind: acted, session: thrashing, action: respawn-looping }
forbid: [{ session: thrashing, rule: context-wall }, { session: reading, rule: context-thrash }]
---
name: the handover of an idle agent needs no reply
rule: context-respawn
sessions: [{ name: api, like: healthy, facts: { context.used: 72, session.hooked: true } }]
timeline: [{ at: 0s, hook: { event: stop } }, { at: 10s, facts: { context.used: null } }]
until: 30m
expect: [{ kind: acted, action: respawn-fresh }, { kind: resolved }]
forbid: [{ kind: gave-up }, { kind: escalated }]
---
name: a reply that the user may be reading is not cleared
rule: context-respawn
sessions:
  - { name: reading, like: healthy, facts: { session: { attached: true, turn_ended_by: agent }, context.used: 85 } }
  - { name: resumed, like: healthy, facts: { session: { attached: true, replied_at: "2020-01-01T00:00:00Z" }, context.used: 73 } }
  - { name: asked, like: healthy, facts: { session: { attached: true, turn_ended_by: agent, cut_short: true }, context.used: 73 } }
until: 1h
expect: [{ kind: acted, action: respawn-fresh, session: asked }]
forbid: [{ session: reading }, { session: reading, rule: context-critical }, { session: resumed }]
