name: a wedge in the records is fixed at once
rule: wedge
every: 1s
sessions: [{ name: api, like: healthy }]
timeline:
  - at: 10s
    error: "API Error: 400 messages.1.content.0: `thinking` or `redacted_thinking` blocks in the latest assistant message cannot be modified."
  - { at: 20s, event: reply }
expect:
  - { kind: detected, at: 10s }
  - { kind: acted, action: respawn-fresh, at: 10s }
  - { kind: recovered, at: 20s }
---
name: a wedge on the screen alone waits out its window
rule: wedge
sessions:
  - { name: stuck, like: healthy, facts: { error.class: poisoned } }
  - { name: heals, like: healthy, facts: { error.class: poisoned } }
  - { name: retries, like: healthy, facts: { error.class: poisoned, session.state: busy } }
  - { name: well, like: healthy }
timeline:
  - { at: 40s, session: heals, event: reply }
expect:
  - { kind: false-alarm, session: heals }
  - { kind: acted, session: stuck, at: 45s }
forbid:
  - { kind: acted, session: heals }
  - { session: retries }
  - { session: well }
---
name: a new conversation that fails alike stops the rule for the fleet
rule: wedge
sessions:
  - { name: api, like: healthy, facts: &wedged { error: { class: poisoned, signature: thinking-block, verified: true, age: 1m } } }
  - { name: web, like: healthy }
timeline:
  - { at: 10s, session: api, facts: { session.state: idle, error: { class: poisoned, signature: thinking-block } } }
  - { at: 20s, session: web, facts: *wedged }
until: 2m
expect:
  - { kind: gave-up, session: api, at: 10s }
  - { kind: parked, session: web }
  - { kind: escalated, count: 1 }
forbid:
  - { kind: acted, session: web }
---
name: a conversation with a reply is rewound once, and begun anew if the error comes back
rule: wedge
every: 1s
sessions: [{ name: api, like: healthy, facts: { session.conversation: c1 } }]
timeline:
  - { at: 5s, event: reply }
  - { at: 10s, error: &empty "API Error: 400 messages: text content blocks must be non-empty" }
  - { at: 17s, error: *empty }
  - { at: 20s, event: reply }
expect:
  - { kind: acted, action: respawn-rewind, at: 10s }
  - { kind: acted, action: respawn-fresh, at: 17s }
  - { kind: recovered, at: 20s }
forbid: [{ kind: gave-up }, { kind: escalated }]
