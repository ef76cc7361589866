name: a crash is resumed at once, and later ones after a growing wait
rule: crash
every: 15s
sessions: [{ name: api, like: healthy, facts: { session.state: busy } }]
timeline:
  - { at: 1m, event: crash }
  - { at: 2m, event: reply }
  - { at: 3m, event: crash }
  - { at: 4m, event: reply }
  - { at: 5m, event: crash }
  - { at: 7m, event: reply }
  - { at: 8m, event: crash }
  - { at: 11m, event: reply }
  - { at: 12m, event: crash }
  - { at: 17m, event: reply }
  - { at: 18m, event: crash }
expect:
  - { kind: acted, action: respawn-resume, at: 1m }
  - { kind: recovered, at: 2m }
  - { kind: acted, at: 3m15s }
  - { kind: acted, at: 6m }
  - { kind: acted, at: 10m15s }
  - { kind: acted, at: 16m }
  - { kind: acted, at: 23m }
---
name: a clean exit is no crash
rule: crash
sessions: [{ name: api, like: healthy }]
timeline: [{ at: 10s, event: exit }]
until: 1m
forbid: [{ kind: detected }]
---
name: a pane that runs something else is given time to start the agent itself
rule: crash
every: 15s
sessions: [{ name: api, like: healthy }]
timeline: [{ at: 1m, event: crash }, { at: 1m, facts: { session.pane_locked: true } }]
expect: [{ kind: acted, action: respawn-resume, at: 1m30s }]
