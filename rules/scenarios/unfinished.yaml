name: an agent that has stopped with work open is nudged, later if it may be waiting or somebody may be reading
rule: unfinished
rules: |
  let.is_autonomous = true
sessions:
  - { name: tasks, like: healthy, facts: { session: { turn_ended_by: agent, tasks_open: 2 } } }
  - { name: goal, like: healthy, facts: { session: { turn_ended_by: genesis, goal_open: true } } }
  - { name: printed, like: healthy, facts: { session: { turn_ended_by: agent, printed_call: true } } }
  - { name: wrapped, like: healthy, facts: { session: { turn_ended_by: agent, wrapped_up: true } } }
  - { name: failing, like: healthy, facts: { session.turn_ended_by: agent, until.result: unchecked } }
  - { name: watched, like: healthy, facts: { session: { turn_ended_by: agent, tasks_open: 2, attached: true } } }
  - { name: building, like: healthy, facts: { session: { turn_ended_by: agent, tasks_open: 2, shells: 1 } } }
expect:
  - { kind: acted, action: nudge-unfinished, at: 10s, count: 5 }
  - { kind: acted, action: nudge-unfinished, session: watched, at: 5m }
  - { kind: acted, action: nudge-unfinished, session: building, at: 30m }
---
name: one that was stopped on purpose, waits for something, or has a person with it is not
rule: unfinished
sessions:
  - { name: esc, like: healthy, facts: { session: { autonomous: true, turn_ended_by: person, tasks_open: 2 } } }
  - { name: stopped, like: healthy, facts: { session: { autonomous: true, turn_ended_by: rule, tasks_open: 2 } } }
  - { name: asking, like: healthy, facts: { session: { autonomous: true, state: waiting, waiting_for: question, tasks_open: 2 } } }
  - { name: attended, like: healthy, facts: { session: { autonomous: true, turn_ended_by: agent, tasks_open: 2, attended: true } } }
  - { name: scheduled, like: healthy, facts: { session: { autonomous: true, turn_ended_by: agent, tasks_open: 2, scheduled: true } } }
  - { name: limited, like: healthy, facts: { session: { autonomous: true, turn_ended_by: agent, wrapped_up: true }, provider.five_hour_used: 100 } }
  - { name: unprompted, like: healthy, facts: { until.result: unchecked } }
  - { name: interactive, like: healthy, facts: { session: { turn_ended_by: agent, tasks_open: 2 } } }
  - { name: done, like: healthy, facts: { session.turn_ended_by: agent } }
until: 1m
forbid: [{ kind: detected }, { rule: finished }, { rule: unfinished-stuck }]
---
name: replies alone are no progress, so a person is told after three nudges
rule: unfinished-stuck
rules: |
  rule.unfinished = { enabled = true, stage = "live" }
sessions: [{ name: api, like: healthy, facts: { session: { autonomous: true, turn_ended_by: agent, tasks_open: 2 } } }]
timeline:
  - { at: 30s, event: reply }
  - { at: 1m, event: reply }
  - { at: 90s, event: reply }
until: 15m
expect:
  - { kind: acted, rule: unfinished, action: nudge-unfinished, count: 3 }
  - { kind: escalated, at: 105s, detail: tasks are still open }
  - { kind: escalated, count: 1 }
forbid: [{ before: 100s }, { kind: escalated, rule: unfinished }]
---
name: each closed task earns more nudges, and a person is told once when all is done
rule: finished
rules: |
  rule.unfinished = { enabled = true, stage = "live" }
sessions: [{ name: api, like: healthy, facts: { session: { autonomous: true, turn_ended_by: agent, tasks_open: 5 } } }]
timeline:
  - { at: 30s, event: reply, facts: { session.tasks_open: 4 } }
  - { at: 1m, event: reply, facts: { session.tasks_open: 3 } }
  - { at: 90s, event: reply, facts: { session.tasks_open: 2 } }
  - { at: 2m, event: reply, facts: { session.tasks_open: 1 } }
  - { at: 150s, event: reply, facts: { session.tasks_open: 0 } }
until: 5m
expect: [{ kind: escalated, at: 150s }, { kind: escalated, count: 1 }]
forbid: [{ before: 150s }, { rule: unfinished-stuck }]
---
name: output that always differs ends the nudges too, once the agent has stopped
rule: unfinished-stuck
sessions:
  - name: api
    like: healthy
    facts: { session: { state: busy }, until.result: failed, work: { checked: true, stalls: 0, unchanged: 8 } }
timeline: [{ at: 10s, facts: { session: { state: idle, turn_ended_by: agent } } }]
expect: [{ kind: escalated, at: 10s, detail: "8 nudges in a row" }]
forbid: [{ before: 10s }]
---
name: an agent that says it is done is asked once
rule: stopped
rules: |
  rule.unfinished = { enabled = true, stage = "live" }
sessions:
  - name: api
    like: healthy
    facts: { session: { autonomous: true, turn_ended_by: agent, tasks_open: 2, last_reply: All done. } }
timeline: [{ at: 30s, event: reply }]
until: 30m
expect:
  - { kind: acted, rule: unfinished, action: nudge-unfinished, count: 1 }
  - { kind: escalated, detail: tasks are still open, count: 1 }
---
name: a session that is not autonomous is reported, unless the user has stopped it or its work is finished
rule: stopped
sessions:
  - { name: tasks, like: healthy, facts: { session: { turn_ended_by: agent, tasks_open: 2 } } }
  - { name: aborted, like: healthy, facts: { session.turn_ended_by: client } }
  - { name: esc, like: healthy, facts: { session: { turn_ended_by: person, tasks_open: 2 } } }
  - { name: unmanaged, like: healthy, facts: { session: { managed: false, turn_ended_by: agent, tasks_open: 2 } } }
  - { name: done, like: healthy, facts: { session.turn_ended_by: agent } }
until: 30m
expect:
  - { kind: escalated, session: tasks, at: 10m, detail: tasks are still open }
  - { kind: escalated, session: aborted, at: 10m, detail: not by you }
  - { kind: escalated, count: 2 }
