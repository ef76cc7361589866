name: a session past its budget is stopped, its handoff is written, and no rule starts it again
rule: cost-cap
rules: |
  let.budget = 20
sessions: [{ name: api, like: healthy, facts: { session: { state: busy, cost: 19.99, hooked: true } } }]
timeline:
  - { at: 10s, facts: { session.cost: 20 } }
  - { at: 12s, hook: { event: tool } }
  - { at: 20s, error: "API Error: Repeated 529 Overloaded errors." }
until: 2m
expect:
  - { kind: escalated, at: 10s }
  - { kind: acted, action: stop-spending, at: 12s }
  - { kind: acted, action: flush, at: 15s }
  - { kind: escalated, count: 1 }
forbid: [{ before: 10s }, { kind: acted, rule: transient }]
