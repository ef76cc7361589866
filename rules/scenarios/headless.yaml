name: an input that the provider refuses before any reply is not shortened
rule: input-refused
sessions:
  - { name: long, like: healthy, facts: { host.headless: true, error: { class: context_full, verified: true } } }
  - { name: invalid, like: healthy, facts: { host.headless: true, error: { class: poisoned, verified: true } } }
until: 10s
expect: [{ kind: escalated, session: long, at: 0s }, { kind: escalated, session: invalid, at: 0s }]
forbid: [{ rule: context-wall, kind: acted }, { rule: wedge, kind: acted }]
---
name: a conversation with a reply, or in a terminal, is left to the other rules
rule: input-refused
sessions:
  - { name: answered, like: healthy, facts: { host.headless: true } }
  - { name: terminal, like: healthy, facts: { error.class: context_full } }
timeline:
  - { at: 1s, session: answered, event: reply }
  - { at: 2s, session: answered, facts: { error.class: context_full } }
until: 10s
forbid: [{ kind: detected }]
---
name: a client that refuses to resume gets a new conversation
rule: resume-refused
sessions:
  - { name: refused, like: healthy, facts: { host: { headless: true, resume_refused: true }, error: { class: transient, age: 1h } } }
  - { name: resumed, like: healthy, facts: { host: { headless: true, resume_refused: false } } }
until: 10s
expect: [{ kind: acted, action: respawn-fresh, session: refused, at: 0s }]
forbid: [{ session: resumed }]
