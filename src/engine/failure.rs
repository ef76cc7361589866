//! Reports the failure of a step. The user is notified once for each action and code.

use super::Job;
use super::context::SessionContext;
use crate::audit::AuditKind;
use crate::rules::ActionKind;
use crate::step::{FailureKey, StepFailure};

impl SessionContext<'_> {
    pub(super) fn fail_job(&mut self, job: &mut Job, failure: &StepFailure) {
        let is_new = self.report_failure(job, failure, &(job.effects.format_sentence() + self.get_user_advice()));
        // The failure is known, but each command that ran before it may have consumed something.
        if !is_new && job.effects.has_run_command(self.ctx.rules) {
            self.report_unfinished_job(job, "the step failed again");
        }
        if let Some(episode) = self.get_episode_mut(job) {
            episode.is_escalated = true;
        }
        let message = self.mask_failure(failure);
        self.record_step(job, AuditKind::Failed, message.clone());
        self.update_entry(job, |entry| {
            entry.error = Some(message);
            entry.already_reported = !is_new;
        });
        job.set_failed();
    }

    /// Audits and escalates `failure`, unless its action and code repeat those of the rule's latest one. A command is
    /// audited each time that it runs. Returns whether the failure was new.
    pub(super) fn report_failure(&mut self, job: &mut Job, failure: &StepFailure, suffix: &str) -> bool {
        let key = FailureKey { action: job.get_current_action().unwrap_or_default().to_owned(), code: failure.code };
        let is_new = self.mark_reported(job, &key);
        let (action, cause) = (&key.action, self.mask_failure(failure));
        if is_new || failure.command.is_some() {
            let row = self.add_audit_row(AuditKind::Failed, job.rule.as_ref(), Some(action), &cause);
            row.failure = Some(key.clone().into());
            row.command = failure.command.clone();
        }
        if !is_new {
            return false;
        }
        // A command's output can contain secrets, and a notification may leave the machine.
        let message = match self.ctx.rules.get_action_kind(action) {
            Some(ActionKind::Run) => format!("The step {action} failed."),
            _ => format!("The step {action} failed: {}.", cause.trim_end_matches('.')),
        };
        let is_one_off = job.effects.has_run_command(self.ctx.rules);
        let detail = format!("{} {message} {suffix}", job.reason);
        let row = self.add_audit_row(AuditKind::Escalated, job.rule.as_ref(), None, detail);
        row.failure = Some(key.into());
        row.is_one_off = is_one_off;
        true
    }

    /// Returns the masked message of `failure`. That of a command is masked already, argument by argument.
    fn mask_failure(&self, failure: &StepFailure) -> String {
        if failure.command.is_some() {
            failure.message.clone()
        } else {
            self.ctx.rules.secrets.mask_text(&failure.message)
        }
    }

    /// Records `key` for the rule of `job`, or for a manual job itself. Returns whether it was new.
    fn mark_reported(&mut self, job: &mut Job, key: &FailureKey) -> bool {
        let previous = match &job.rule {
            Some(rule) => self.session.failures.insert(rule.clone(), key.to_stored()),
            None => {
                let audited_keys = &mut job.get_or_start_wait(self.ctx.now).audited_keys;
                let previous = audited_keys.extract_if(.., |stored| key.matches_stored(stored)).last();
                audited_keys.push(key.to_stored());
                previous
            }
        };
        !previous.is_some_and(|stored| key.matches_stored(&stored))
    }
}
