# Three sessions, as `genesis check --example` dry-runs them.
sessions:
  - name: api
    like: healthy
    facts:
      session.replied_at: 2027-01-02T01:00:00Z
      error: { class: poisoned, signature: thinking-block, verified: true, age: 20s }
  - name: docs
    like: healthy
    facts:
      session.managed: false
      session.replied_at: 2027-01-02T01:00:00Z
      error: { class: poisoned, signature: thinking-block }
  - name: web
    like: healthy
    facts:
      session.state: busy
