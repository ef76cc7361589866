name: a turn with no progress is interrupted and nudged, later if a tool runs
rule: hang
every: 1m
sessions:
  - { name: hung, like: healthy, facts: { session.state: busy } }
  - { name: building, like: healthy, facts: { session: { state: busy, tool_running: true } } }
timeline: [{ at: 33m, session: hung, event: reply }]
expect:
  - { kind: acted, session: hung, action: interrupt, at: 31m }
  - { kind: acted, session: hung, action: nudge-hung, at: 31m }
  - { kind: recovered, session: hung }
  - { kind: acted, session: building, action: interrupt, at: 2h1m }
forbid: [{ kind: acted, action: respawn-hung }]
---
name: a turn that hangs again with no reply is resumed in a new process
rule: hang
every: 1m
sessions: [{ name: hung, like: healthy, facts: { session.state: busy } }]
expect:
  - { kind: acted, action: nudge-hung, at: 31m }
  - { kind: acted, action: respawn-hung, at: 1h1m }
  - { kind: escalated, at: 1h31m }
---
name: slow progress, and rest, are no hang
rule: hang
every: 1m
sessions: [{ name: slow, like: healthy, facts: { session.state: busy } }, { name: idle, like: healthy }]
timeline: [{ at: 29m, session: slow, event: progress }]
until: 58m
forbid: [{ kind: detected }]
---
name: background work that shows nothing is told, and never stopped
rule: hang-background
every: 1m
sessions: [{ name: lead, like: healthy, facts: { session.background: 1 } }]
expect: [{ kind: escalated, at: 2h }]
forbid: [{ kind: acted }]
---
name: background work that goes on is no hang
rule: hang-background
every: 1m
sessions: [{ name: lead, like: healthy, facts: { session.background: 1 } }, { name: idle, like: healthy }]
timeline: [{ at: 1h, session: lead, event: progress }]
until: 2h30m
forbid: [{ kind: detected }]
---
name: a client that waits out an outage by itself keeps a conversation that could not be resumed
rule: hang
every: 1m
sessions: [{ name: api, like: healthy, facts: { session: { state: busy, retrying: true, conversation: null } } }]
until: 3h
expect: [{ kind: acted, action: nudge-hung }, { kind: escalated }]
forbid: [{ action: respawn-hung }]
