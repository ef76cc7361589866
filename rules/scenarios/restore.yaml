name: after a reboot, managed sessions are reopened one after another
rule: restore
sessions:
  - { name: api, like: healthy, facts: { session.state: busy } }
  - { name: web, like: healthy }
  - { name: lost, like: healthy }
  - { name: own, like: healthy, facts: { session.managed: false, session.state: busy } }
timeline:
  - { at: 1m, session: api, facts: &rebooted { session: { state: exited, cut_off: reboot } } }
  - { at: 1m, session: web, facts: *rebooted }
  - { at: 1m, session: own, facts: *rebooted }
  - { at: 1m, session: lost, facts: { session: { state: exited, cut_off: server } } }
until: 2m
expect:
  - { kind: rate-limited, session: web }
  - { kind: acted, session: api, action: restore, at: 1m }
  - { kind: acted, session: web, action: restore, at: 1m }
forbid:
  - { session: own }
  - { session: lost }
---
name: a person is told of work that was cut off, once a rule has had its time to restore it
rule: cut-off
sessions:
  - { name: lost, like: healthy, facts: { session.state: busy } }
  - { name: idle, like: healthy }
  - { name: held, like: healthy, facts: { session: { state: busy, paused: true } } }
  - { name: crashed, like: healthy, facts: { session: { state: exited, died_at_work: true } } }
timeline:
  - { at: 1m, session: lost, facts: &lost { session: { state: exited, cut_off: server } } }
  - { at: 1m, session: idle, facts: *lost }
  - { at: 1m, session: held, facts: { session: { state: exited, cut_off: reboot } } }
expect:
  - { kind: escalated, session: lost, at: 1m }
  - { kind: escalated, session: held, at: 6m }
forbid:
  - { session: idle }
  - { session: crashed }
