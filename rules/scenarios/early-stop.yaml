name: an autonomous agent that stops before its next step is nudged
rule: early-stop
sessions:
  - { name: aborted, like: healthy, facts: { session: { autonomous: true, turn_ended_by: client } } }
  - { name: announces, like: healthy, facts: { session: { autonomous: true, turn_ended_by: agent, last_reply: Next I will run the tests. } } }
  - { name: asks, like: healthy, facts: { session: { autonomous: true, turn_ended_by: agent, asks_user: true, last_reply: "Shall I continue?" } } }
  - { name: silent, like: healthy, facts: { session: { autonomous: true, turn_ended_by: agent, last_reply: "" } } }
  - name: blocked
    like: healthy
    facts: { session: { autonomous: true, turn_ended_by: agent, last_reply: "The classifier is unavailable, so I cannot run the tests yet." } }
expect:
  - { kind: acted, action: nudge-early-stop, at: 10s, count: 4 }
  - { kind: acted, action: nudge-early-stop, session: blocked, at: 30s }
forbid: [{ rule: question, kind: escalated }]
---
name: one that is done, asks something else, was interrupted by its user or is not autonomous is not
rule: early-stop
sessions:
  - { name: done, like: healthy, facts: { session: { autonomous: true, turn_ended_by: agent, last_reply: All tests pass. } } }
  - { name: asks, like: healthy, facts: { session: { autonomous: true, turn_ended_by: agent, asks_user: true, last_reply: "Shall I drop the table?" } } }
  - { name: esc, like: healthy, facts: { session: { autonomous: true, turn_ended_by: person, last_reply: Next I will run the tests. } } }
  - { name: planning, like: healthy, facts: { session: { autonomous: true, turn_ended_by: agent, permission_mode: plan, last_reply: Next I will run the tests. } } }
  - { name: interactive, like: healthy, facts: { session: { turn_ended_by: agent, last_reply: Next I will run the tests. } } }
until: 1m
forbid: [{ kind: detected }]
---
name: announcements without work end after three nudges
rule: early-stop
rules: |
  rule.unfinished-stuck.enabled = true
sessions: [{ name: api, like: healthy, facts: { session: { autonomous: true, turn_ended_by: agent, last_reply: Next I will run the tests. } } }]
timeline:
  - { at: 30s, event: reply }
  - { at: 1m, event: reply }
  - { at: 90s, event: reply }
until: 1h
expect:
  - { kind: acted, action: nudge-early-stop, count: 3 }
  - { kind: escalated, rule: unfinished-stuck, detail: announces a step, count: 1 }
---
name: an outage in a tool is retried for as long as it lasts
rule: early-stop
sessions:
  - name: api
    like: healthy
    facts: { session: { autonomous: true, turn_ended_by: agent, last_reply: "The classifier is unavailable, so I cannot run the tests yet." } }
timeline:
  - { at: 1m, event: reply }
  - { at: 7m, event: reply }
  - { at: 13m, event: reply }
  - { at: 19m, event: reply }
until: 1h
expect:
  - { kind: acted, action: nudge-early-stop, at: 30s }
  - { kind: acted, action: nudge-early-stop, at: 6m }
  - { kind: acted, action: nudge-early-stop, after: 45m, count: 1 }
---
name: a question is reported once with its text, in a managed session that nobody attends
rule: question
sessions:
  - { name: api, like: healthy, facts: { session: { turn_ended_by: agent, asks_user: true, question: "Postgres or SQLite?" } } }
  - { name: watched, like: healthy, facts: { session: { turn_ended_by: agent, asks_user: true, attached: true } } }
  - { name: attended, like: healthy, facts: { session: { turn_ended_by: agent, asks_user: true, attended: true } } }
  - { name: unmanaged, like: healthy, facts: { session: { turn_ended_by: agent, asks_user: true, managed: false } } }
  - { name: passed, like: healthy, facts: { session: { turn_ended_by: agent, asks_user: true }, until.result: passed } }
until: 20m
expect:
  - { kind: escalated, session: api, at: 30s, detail: "Postgres or SQLite?" }
  - { kind: escalated, session: watched, at: 5m }
  - { kind: escalated, count: 2 }
forbid: [{ rule: finished }, { rule: stopped }]
---
name: a headless run reports its question only if it is autonomous
rule: question
sessions:
  - { name: api, like: healthy, facts: { host.headless: true, session: { autonomous: true, turn_ended_by: agent, asks_user: true } } }
  - { name: query, like: healthy, facts: { host.headless: true, session: { turn_ended_by: agent, asks_user: true } } }
expect:
  - { kind: escalated, session: api, at: 0s }
  - { kind: escalated, count: 1 }
---
name: with work open, the user has ten minutes to answer before the agent is told to go on
rule: question
rules: |
  rule.unfinished = { enabled = true, stage = "live" }
sessions:
  - { name: api, like: healthy, facts: { session: { autonomous: true, turn_ended_by: agent, asks_user: true, tasks_open: 2 } } }
expect:
  - { kind: escalated, at: 30s }
  - { kind: acted, rule: unfinished, action: nudge-unfinished, at: 10m10s }
forbid: [{ rule: unfinished, before: 10m }]
