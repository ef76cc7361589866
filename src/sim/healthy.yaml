# The facts of `like: healthy`. The id of its conversation is its name.
session:
  agent: claude
  cwd: /srv/project
  managed: true
  launcher: pane
  age: 3h
  state: idle
  waiting_for: ""
  input: empty
  attended: false
  attached: false
  memory: 0.4
  pane_locked: false
  detached: false
  crashed: false
  tool_running: false
  background: 0
  shells: 0
  scheduled: false
  tasks_open: 0
error: { class: none, signature: "", text: "", verified: false }
provider.account: team
host: { memory_free: 50, can_type: true }
