name: a survey and an offer of another model are closed, and only then is the agent nudged
rule: dismiss
rules: |
  rule.transient = { enabled = true, stage = "live" }
every: 1s
sessions:
  - name: surveyed
    like: healthy
    facts: { session: { state: waiting, waiting_for: survey }, error: { class: transient, age: 1m } }
  - { name: offered, like: healthy, facts: { session: { state: waiting, waiting_for: model-offer } } }
  - { name: asking, like: healthy, facts: { session: { state: waiting, waiting_for: question } } }
  - { name: watched, like: healthy, facts: { session: { state: waiting, waiting_for: survey, attended: true } } }
until: 1m
expect:
  - { kind: acted, session: surveyed, at: 5s }
  - { kind: acted, session: surveyed, rule: transient, action: nudge, after: 5s }
  - { kind: acted, session: offered, count: 1 }
forbid: [{ session: asking }, { kind: acted, session: watched }, { kind: acted, rule: transient, before: 5s }]
---
name: an offer or a pager is closed only if the session is autonomous or has an error
rule: dismiss
every: 1s
sessions:
  - name: autonomous
    like: healthy
    facts: { session: { state: waiting, waiting_for: offer, autonomous: true } }
  - name: failed
    like: healthy
    facts: { session: { state: waiting, waiting_for: pager, autonomous: false }, error: { class: transient, age: 1m } }
  - { name: reading, like: healthy, facts: { session: { state: waiting, waiting_for: pager, autonomous: false } } }
  - { name: unknown, like: healthy, facts: { session: { state: waiting, waiting_for: dialog, autonomous: true } } }
until: 1m
expect:
  - { kind: acted, session: autonomous, action: dismiss, at: 5s }
  - { kind: acted, session: failed, action: dismiss, at: 5s }
forbid: [{ session: reading }, { session: unknown }]
