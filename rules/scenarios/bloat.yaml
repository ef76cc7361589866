name: an agent that holds many gigabytes is resumed, once nothing of its work would end with it
rule: bloat
sessions:
  - { name: large, like: healthy, facts: { session: { memory: 8, state: busy } } }
  - { name: serving, like: healthy, facts: { session: { memory: 12, shells: 1 } } }
  - { name: small, like: healthy, facts: { session.memory: 7.9 } }
timeline: [{ at: 1m, session: large, event: reply }]
until: 2m
expect: [{ kind: acted, session: large, action: respawn-resume, at: 1m }, { kind: resolved }]
forbid: [{ before: 1m }, { session: serving }, { session: small }]
