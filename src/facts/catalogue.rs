//! The list of all facts, from which the type checker, `genesis facts` and the docs are derived.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;
use strum::{Display, EnumString, IntoStaticStr, VariantNames};

use super::ValueType::{self, Bool, Duration, Enum, Number, Text, Time};
use super::{FactValue, Severity};

macro_rules! define_text_enums {
    ($($(#[$doc:meta])* $name:ident { $($variant:ident),* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Display, EnumString, IntoStaticStr, VariantNames, JsonSchema)]
        #[serde(rename_all = "snake_case")]
        #[strum(serialize_all = "snake_case")]
        pub enum $name { $($variant),* }

        impl From<$name> for FactValue {
            fn from(variant: $name) -> Self {
                FactValue::Text(SmolStr::new_static(variant.into()))
            }
        }
    )*};
}

define_text_enums! {
    AgentState { Starting, Busy, Idle, Waiting, Exited }
    InputBox { Empty, Draft, None }
    /// What started the agent.
    Launcher { Pane, Shell, Script }
    /// An event that a hook reports, or that genesis raises itself.
    HookEvent { Start, Prompt, Tool, Batch, Stop, Failure, Compact, End, Handoff, BeforeTool, BeforeRespawn }
    /// What a tool does, whatever its name is in a client.
    ToolKind { Read, Edit, Shell, Other }
    /// Why a session has lost its terminal.
    CutOff { No, Server, Reboot }
    /// Who ended the latest turn. `Genesis` ends it for a further step, and `Rule` to stop the agent. `Client` is an
    /// interrupt that no key has caused.
    EndedBy { Nobody, Agent, Person, Genesis, Rule, Client }
    /// The result of the `--until` command for the latest turn.
    UntilResult { None, Unchecked, Passed, Failed }
    /// Why a conversation starts, is compacted or ends. A client may report other causes, which rules see unchanged.
    HookEventSource { Startup, Resume, Compact, Clear, Fork, Auto, Manual }
    /// The kinds of dialog that need no entry in `[agent.NAME.screen.dialogs]`. `Dialog` is an unrecognized one.
    DialogKind { Permission, Question, Survey, Dialog }
    Weekday { Mon, Tue, Wed, Thu, Fri, Sat, Sun }
    ErrorClass { None, Poisoned, ContextFull, Transient, UsageLimit, Auth, Billing, Policy, Other }
}

impl From<jiff::civil::Weekday> for Weekday {
    fn from(day: jiff::civil::Weekday) -> Self {
        use Weekday::*;
        [Mon, Tue, Wed, Thu, Fri, Sat, Sun][day.to_monday_zero_offset() as usize]
    }
}

impl Fact {
    /// Returns whether a hook can know this fact. A hook has only its own report and the engine state, and reads
    /// neither the screen nor the transcript.
    pub fn is_known_to_hooks(self) -> bool {
        use Fact::*;
        let is_known_session_fact = matches!(
            self,
            Name | Agent
                | Pid
                | Cwd
                | Managed
                | Conversation
                | Generation
                | State
                | Paused
                | Recovering
                | Hooked
                | ToolCalls
                | Cost
                | CostPerHour
                | FiveHourUsed
                | FiveHourResetsAt
                | SevenDayUsed
                | SevenDayResetsAt
                | Successor
                | NoticeAge
                | CanType
                | Headless
                | CutShort
                | CutOff
                | InTrial
        );
        let is_in_group = |group: &str| self.name().starts_with(group);
        is_known_session_fact
            || (["event.", "context.", "handoff.", "clock.", "fleet."].into_iter().any(is_in_group)
                && self != ContextTokens)
    }

    /// Returns the minimum and the maximum of a number, or of a duration in seconds.
    pub fn get_range(self) -> (f64, f64) {
        use Fact::*;
        match self {
            ContextUsed | ContextScaled | ContextFree | ContextFloor | ContextPrevious | MemoryFree => (0.0, 100.0),
            ContextScale => (0.01, 1.0),
            Hour => (0.0, 23.0),
            Minute => (0.0, 59.0),
            Day => (1.0, 31.0),
            Month => (1.0, 12.0),
            ResetsIn => (f64::NEG_INFINITY, f64::INFINITY),
            _ => (0.0, f64::INFINITY),
        }
    }
}

impl HookEvent {
    /// Returns whether genesis raises the event itself, so that it needs no hooks.
    pub fn is_raised_by_genesis(self) -> bool {
        matches!(self, HookEvent::Handoff | HookEvent::BeforeRespawn)
    }

    /// Returns whether the hook's response to this event can deliver a notice or, if `ends_turn`, a stop request.
    pub fn can_deliver(self, ends_turn: bool) -> bool {
        self == HookEvent::Tool
            || if ends_turn { self == HookEvent::Batch } else { matches!(self, HookEvent::Start | HookEvent::Prompt) }
    }
}

macro_rules! define_facts {
    ($($variant:ident $name:literal $type:expr, $doc:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Fact { $(#[doc = $doc] $variant),* }

        impl Fact {
            pub const ALL: &[Fact] = &[$(Fact::$variant),*];

            pub fn from_name(name: &str) -> Option<Fact> {
                match name { $($name => Some(Fact::$variant),)* _ => None }
            }

            pub fn name(self) -> &'static str {
                match self { $(Fact::$variant => $name),* }
            }

            pub fn get_type(self) -> ValueType {
                match self { $(Fact::$variant => $type),* }
            }

            pub fn get_description(self) -> &'static str {
                match self { $(Fact::$variant => $doc),* }
            }
        }
    };
}

define_facts! {
    Name "session.name" Text, "The tmux session's name. A second agent of that name is `name:window.pane`, or `name:PID` outside tmux. If a session elsewhere has the name, `@PID` is added.";
    Agent "session.agent" Text, "Which `[agent.NAME]` table recognised the process.";
    Pid "session.pid" Number, "The agent's process id.";
    Cwd "session.cwd" Text, "The agent's working directory.";
    Managed "session.managed" Bool, "`genesis run` or `genesis up` started the agent, or it has `GENESIS_MANAGED=1` in its environment.";
    Autonomous "session.autonomous" Bool, "The agent was started with `--autonomous` or `--until`.";
    Launcher "session.launcher" Enum(Launcher::VARIANTS), "What started the agent: tmux itself, an interactive shell, or anything else.";
    Conversation "session.conversation" Text, "The id of the agent's current conversation.";
    Generation "session.generation" Number, "How many conversations the session has had, counted from 1.";
    Model "session.model" Text, "The model that the conversation last used.";
    ModelChanged "session.model_changed" Bool, "The user chose `session.model` inside the session.";
    PermissionMode "session.permission_mode" Text, "The agent's latest known permission mode.";
    Age "session.age" Duration, "Time since the agent's process started, or since a respawn began a new conversation in it.";
    State "session.state" Enum(AgentState::VARIANTS), "What the agent is doing. Retrying and compacting are `busy`; a dialog is `waiting`.";
    StateFor "session.state_for" Duration, "The time in the current state, counted only while genesis was running.";
    WaitingFor "session.waiting_for" Text, "What kind of dialog is open: a key of `[agent.NAME.screen.dialogs]`, or `dialog` for any other. Empty when there is none.";
    Input "session.input" Enum(InputBox::VARIANTS), "The input box. Dim placeholders and suggestions are `empty`.";
    OwnDraft "session.own_draft" Bool, "The draft is text that genesis typed and that was not sent, or a prompt that its interrupt gave back.";
    QuietFor "session.quiet_for" Duration, "The time since the last progress, counted only while genesis was running. A spinner or a clock is not progress.";
    RepliedAt "session.replied_at" Time, "When the model last really replied in this conversation.";
    Attended "session.attended" Bool, "The user typed here within `settings.attended_for`.";
    Attached "session.attached" Bool, "A terminal is attached to its tmux session, whether or not anybody is reading it.";
    PaneLocked "session.pane_locked" Bool, "Keys would go astray: copy mode, synchronised panes, input switched off, or the agent does not have the pane's keyboard.";
    Detached "session.detached" Bool, "The conversation has moved to the client's daemon. Its state is then unknown, and genesis leaves it alone.";
    Crashed "session.crashed" Bool, "The agent died without shutting down.";
    DiedAtWork "session.died_at_work" Bool, "An agent that crashed or was cut off had a turn open, or one that had failed. Unknown for any other.";
    CutOff "session.cut_off" Enum(CutOff::VARIANTS), "The agent went down with its tmux server, by a `reboot` or otherwise, and can be restored.";
    Crashes "session.crashes" Number, "Earlier crashes of this session, each within `settings.forget_after` of the next.";
    Paused "session.paused" Bool, "`genesis pause` is in force for the session.";
    Recovering "session.recovering" Bool, "A rule that can intervene has an episode open, even an unconfirmed one.";
    ToolRunning "session.tool_running" Bool, "A tool call has started and not returned.";
    Retrying "session.retrying" Bool, "The screen shows that the client is retrying a request by itself.";
    Background "session.background" Number, "Subagents, teammates and MCP tasks that are still at work. Shells do not count.";
    Shells "session.shells" Number, "Background commands that are still running.";
    Scheduled "session.scheduled" Bool, "The agent has scheduled work for itself, such as a cron job or a wake-up.";
    TasksOpen "session.tasks_open" Number, "Tasks on the agent's list that are not done and have changed since the user's last prompt, with those that a respawn has handed on.";
    Tasks "session.tasks" Text, "The subjects of the first open tasks in its records, one to a line.";
    GoalOpen "session.goal_open" Bool, "A `/goal` is set and not met.";
    PrintedCall "session.printed_call" Bool, "The latest reply ends in a tool call that was printed as text, and so never ran.";
    LastReply "session.last_reply" Text, "The end of the latest turn's last reply, masked. Empty if the model has written no text since its last tool call, or none at all.";
    AsksUser "session.asks_user" Bool, "The latest reply ends with a question, or with one of `settings.request_phrases`.";
    Question "session.question" Text, "The closing part of that reply, from the paragraph that asks. Empty if it asks nothing.";
    WrappedUp "session.wrapped_up" Bool, "In the latest turn the client told the model to wrap up, because of a usage limit.";
    EndedBy "session.turn_ended_by" Enum(EndedBy::VARIANTS), "Who ended the latest turn: `genesis` if it interrupted in order to nudge or respawn, `rule` if a rule stopped the agent, and `client` for an interrupt with no key behind it. `nobody` while one runs, and before the first.";
    CutShort "session.cut_short" Bool, "A hook has asked the agent to stop for a further step, and it has had no prompt since.";
    Memory "session.memory" Number, "Gigabytes of memory that the agent holds, without its tools.";
    Hooked "session.hooked" Bool, "The agent's process has called `genesis hook`.";
    ToolCalls "session.tool_calls" Number, "Tool calls in this conversation, as its hooks count them.";
    Cost "session.cost" Number, "Dollars, as the status line reports them, added up over the generations.";
    CostPerHour "session.cost_per_hour" Number, "The rate of spending, over the last one to two `settings.cost_rate_over`.";
    FailingFor "session.failing_for" Duration, "Time since the first error after the model's last reply, through any retries. `0s` without one.";
    LimitResetsAt "session.limit_resets_at" Time, "The latest `error.resets_at`, also once the error is over.";
    LimitedModel "session.limited_model" Text, "The `session.model` that met that limit.";
    Successor "session.successor" Bool, "This conversation takes over from one that was respawned or crashed.";
    CanReopen "session.can_reopen" Bool, "genesis could leave this conversation and return to it, without ending a background command.";
    Predecessor "session.predecessor" Text, "The failing conversation that `respawn-reopen` would return to. Empty once the work has gone on in its successor.";
    InTrial "session.in_trial" Bool, "This conversation only tests whether the provider replies. The error facts are those of its predecessor.";
    NoticeAge "session.notice_age" Duration, "Time since an `inject` notice reached this conversation.";
    DialogText "dialog.text" Text, "The text of the open dialog, masked. Empty when there is none.";
    ErrorClass "error.class" Enum(ErrorClass::VARIANTS), "The kind of error that ended the latest turn. `none` while a turn runs.";
    ErrorSignature "error.signature" Text, "The `[signature.NAME]` that matched. Empty when none did.";
    ErrorText "error.text" Text, "The error's words, unwrapped. Empty when there is no error.";
    ErrorStatus "error.status" Number, "Its HTTP status: the innermost one, if a client or a gateway has wrapped it.";
    ErrorVerified "error.verified" Bool, "The error is in the agent's own records, not on its screen alone.";
    ErrorMayLast "error.may_last" Bool, "Its signature says that the error may be permanent.";
    ErrorAt "error.at" Time, "When the error was recorded or, on the screen alone, first seen.";
    ErrorAge "error.age" Duration, "Time since `error.at`.";
    ErrorRepeats "error.repeats" Number, "Turns in a row that ended with this class of error, with no tool call between them.";
    ErrorIsolated "error.isolated" Bool, "Between this conversation's last two errors, another conversation of the account has had a reply.";
    ResetsAt "error.resets_at" Time, "When the usage limit resets, if the agent says.";
    ResetsIn "error.resets_in" Duration, "Time until `error.resets_at`. It is negative after that.";
    ContextUsed "context.used" Number, "The percentage of its context window that the agent has used, by its status line or its records.";
    ContextTokens "context.tokens" Number, "Tokens in the context at the latest reply.";
    ContextWindow "context.window" Number, "The tokens that `context.used` is a percentage of, by the status line or the records. It errs on the large side.";
    ContextFree "context.free" Number, "The percentage points that are left before the client compacts.";
    ContextScale "context.scale" Number, "Normally 1. It is 0.5 if the client is set to compact at half of its usual threshold.";
    ContextScaled "context.scaled" Number, "`context.used` divided by `context.scale`, so that a threshold keeps its place before the compaction.";
    ContextFloor "context.floor" Number, "The first `context.scaled` of a conversation that took over from another. Otherwise 0.";
    ContextPrevious "context.previous" Number, "The last `context.used` before the latest new conversation or compaction.";
    Repeats "loop.repeats" Number, "How often in a row the latest call, or short cycle of calls, has come with the same result. It counts across compactions and handovers.";
    RepeatsSinceStep "loop.repeats_since_step" Number, "How many of those came after the last step of `genesis do`, or of a rule that tests a fact in `[repeats] reset_by_facts`, by default any `loop.*` fact.";
    RepeatedCalls "loop.calls" Text, "What is repeated. Empty when nothing is.";
    Polling "loop.polling" Bool, "One of those calls waits, or its result says that something is still under way.";
    Continuations "loop.continuations" Number, "How often in a row the client has continued a reply that called no tool: at the output limit, or on autopilot.";
    NewCalls "loop.new_calls" Number, "Tool calls of this conversation since the last that completed a repeat.";
    CallsPerCompaction "loop.calls_per_compaction" Number, "The most tool calls between the last three compactions, or since. Unknown before the third since the user's last prompt.";
    CompactionsSinceStep "loop.compactions_since_step" Number, "Compactions after that same step.";
    Checked "work.checked" Bool, "A `check` step has looked at the work since the model's last reply.";
    Checks "work.checks" Number, "How many turns have been checked since the user's last prompt.";
    Stalls "work.stalls" Number, "How many checked turns in a row changed no file, closed no task and left the output of `--until` as it was.";
    Unchanged "work.unchanged" Number, "How many checked turns in a row changed no file and closed no task, whatever that output was.";
    RepliesOnly "work.replies_only" Number, "How many checked turns in a row called no tool or, without a transcript, changed no file.";
    UntilResult "until.result" Enum(UntilResult::VARIANTS), "What the command of `--until` says of the latest turn. `none` without that option.";
    UntilCommand "until.command" Text, "That command, once it has run.";
    UntilOutput "until.output" Text, "The end of its latest output.";
    UntilLastLine "until.last_line" Text, "The last line of that.";
    EventName "event.name" Enum(HookEvent::VARIANTS), "In an `on` rule: the event.";
    EventSource "event.source" Text, "Why it came: `startup`, `resume`, `compact`, `clear` or `fork` for `start`; `auto` or `manual` for `compact`; `flush`, `respawn` or `reap` for `handoff`.";
    EventTool "event.tool" Text, "For `before_tool` and `tool`: the tool's name.";
    EventToolKind "event.tool_kind" Enum(ToolKind::VARIANTS), "What the tool does, in any client.";
    EventPath "event.path" Text, "The file that the tool reads or edits, with `..` and symlinks resolved: relative to the agent's directory, or absolute if it is outside. Unknown for other tools.";
    EventCommand "event.command" Text, "The shell command that the tool runs. Unknown for other tools.";
    HandoffPath "handoff.path" Text, "The session's latest handoff file.";
    HandoffAge "handoff.age" Duration, "Time since that handoff was written.";
    ScreenTail "screen.tail" Text, "The last lines of output on the screen, without colours.";
    Account "provider.account" Text, "An opaque id that sessions with the same endpoint and credentials share.";
    Cooling "provider.cooling" Bool, "A session of this account has an error for which `cools_provider` holds, and none has had a reply since.";
    AccountRepliedAt "provider.replied_at" Time, "The latest reply in any session of this account. It is known only while one of them has an error.";
    AccountFailedAt "provider.failed_at" Time, "The latest `transient` or `other` error in another session of this account that is still failing.";
    FiveHourUsed "provider.five_hour_used" Number, "The percentage of the subscription's five-hour limit that is used, by the status line. 0 after its reset.";
    FiveHourResetsAt "provider.five_hour_resets_at" Time, "When that limit resets.";
    SevenDayUsed "provider.seven_day_used" Number, "The same for the weekly limit.";
    SevenDayResetsAt "provider.seven_day_resets_at" Time, "When that limit resets.";
    Headless "host.headless" Bool, "`genesis run` runs the agent with no terminal, as in `claude -p`.";
    ResumeRefused "host.resume_refused" Bool, "In a headless run: the client has exited with an error when asked to resume its conversation.";
    LongInput "host.long_input" Bool, "In a headless run: its prompt and stdin exceed half of `handoff.budget_bytes`, or it continues an earlier conversation.";
    ProcessCount "host.process_count" Number, "In a headless run: how many processes of the client it has started.";
    CanType "host.can_type" Bool, "The agent runs in a terminal that genesis can read and type into, or headless.";
    CanWake "host.can_wake" Bool, "genesis cannot type to the agent, but can nudge it through a hook that is waiting.";
    CanRestart "host.can_restart" Bool, "The host could start the agent again. A restart can still be refused for what is on its command line.";
    MemoryFree "host.memory_free" Number, "The percentage of the machine's memory that is available.";
    CanClear "client.can_clear" Bool, "The client has a command that begins a new conversation.";
    CanRewind "client.can_rewind" Bool, "The client can open a copy of a conversation that genesis has cut.";
    CanCompact "client.can_compact" Bool, "The client has a command that compacts the conversation.";
    CanInterrupt "client.can_interrupt" Bool, "The client has a key that ends a running turn.";
    NotificationRule "notification.rule" Text, "In a channel's `when` and `mute_when`: the id of the rule that notifies. Empty if no rule does, as for a fault of genesis.";
    NotificationSeverity "notification.severity" Enum(Severity::VARIANTS), "The notification's severity.";
    NotificationGoodNews "notification.good_news" Bool, "The notification's rule has `good_news`, as `finished` does.";
    Now "clock.now" Time, "The time of the pass.";
    Hour "clock.hour" Number, "The hour, 0 to 23, in genesis's time zone.";
    Minute "clock.minute" Number, "The minute, 0 to 59.";
    Weekday "clock.weekday" Enum(Weekday::VARIANTS), "The day of the week.";
    Day "clock.day" Number, "The day of the month, from 1.";
    Month "clock.month" Number, "The month, 1 to 12.";
    FleetSessions "fleet.sessions" Number, "How many sessions genesis knows.";
}
