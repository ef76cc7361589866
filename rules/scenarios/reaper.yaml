name: an idle session is closed only when memory is short
rule: reaper
every: 5m
sessions:
  - { name: critical, like: healthy, facts: { host.memory_free: 4 } }
  - { name: tight, like: healthy, facts: { host.memory_free: 5 } }
  - { name: barely-tight, like: healthy, facts: { host.memory_free: 14 } }
  - { name: ample, like: healthy, facts: { host.memory_free: 15 } }
until: 1h
expect:
  - { kind: acted, action: reap, session: critical, at: 15m }
  - { kind: acted, session: tight, at: 45m, count: 1 }
  - { kind: acted, session: barely-tight, at: 45m, count: 1 }
forbid: [{ session: ample }]
---
name: the reaper keeps what is in use, waiting or young
rule: reaper
every: 5m
sessions:
  - { name: young, like: healthy, facts: { host.memory_free: 1, session.age: 0 } }
  - { name: busy, like: healthy, facts: { host.memory_free: 1, session.state: busy } }
  - { name: failing, like: healthy, facts: { host.memory_free: 1, error.class: auth } }
  - { name: scripted, like: healthy, facts: { host.memory_free: 1, session.launcher: script } }
  - { name: attended, like: healthy, facts: { host.memory_free: 1, session.attended: true } }
  - { name: serving, like: healthy, facts: { host.memory_free: 1, session.shells: 1 } }
  - { name: scheduled, like: healthy, facts: { host.memory_free: 1, session.scheduled: true } }
expect: [{ kind: acted, session: young, at: 30m }, { kind: acted, count: 1 }]
forbid: [{ session: busy }, { session: failing }, { session: scripted }]
