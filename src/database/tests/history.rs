//! The history query, and the retention of history and audit events in one log.

use crate::audit::{AuditKind, AuditRow, HistoryEntry};
use crate::database::{AuditFilter, Database, LoadedState};
use crate::engine::Decision;
use crate::facts::{JobId, Time};
use crate::rules::Rules;

struct HistoryFixture {
    database: Database,
    rules: Rules,
}

fn to_time(second: i64) -> Time {
    Time::from_second(second).unwrap()
}

fn build_running_job(pass: u64, job: u64) -> HistoryEntry {
    HistoryEntry { pass, job: JobId(job), ..HistoryEntry::default() }
}

fn build_blocked_job(pass: u64, job: u64) -> HistoryEntry {
    HistoryEntry { left_pass_at: Some(to_time(0)), ..build_running_job(pass, job) }
}

fn build_finished_job(pass: u64, job: u64) -> HistoryEntry {
    HistoryEntry { finished_at: Some(to_time(0)), ..build_running_job(pass, job) }
}

impl HistoryFixture {
    fn new(keep_passes: u32, keep_audit_rows: u32) -> Self {
        let mut rules = Rules::load_built_in();
        rules.settings.keep_passes = keep_passes;
        rules.settings.keep_audit_rows = keep_audit_rows;
        HistoryFixture { database: Database::open_in_memory().unwrap(), rules }
    }

    /// Commits `decision` with one audit row, at the time `second`.
    fn commit(&self, second: i64, mut decision: Decision) {
        decision.audit_rows.push(AuditRow::new(to_time(second), AuditKind::Acted, ""));
        let decide = |_: &mut _| Ok((decision, to_time(second)));
        self.database.commit_decision(&mut LoadedState::default(), &self.rules, decide).unwrap();
    }

    fn start_pass(&self, second: i64, history_entries: Vec<HistoryEntry>) {
        let pass_id = Some(history_entries[0].pass);
        self.commit(second, Decision { pass_id, history_entries, ..Decision::default() });
    }

    fn update_job(&self, second: i64, entry: HistoryEntry) {
        self.commit(second, Decision { history_entries: vec![entry], ..Decision::default() });
    }

    fn list_pass_ids(&self, max_count: u32) -> Vec<i64> {
        self.database.list_passes(max_count).unwrap().iter().map(|pass| pass.id).collect()
    }

    fn list_audit_seqs(&self) -> Vec<i64> {
        let mut seqs = Vec::new();
        self.database
            .for_each_audit_row(&AuditFilter::default(), |row| {
                seqs.push(row.seq);
                Ok(())
            })
            .unwrap();
        seqs
    }

    fn count_history_events(&self) -> u32 {
        let query = "SELECT count(*) FROM events WHERE seq IS NULL";
        self.database.connection.query_row(query, [], |row| row.get(0)).unwrap()
    }
}

#[test]
fn pass_finishes_when_its_last_job_ends_or_is_blocked() {
    let fixture = HistoryFixture::new(5, 100);
    let load_pass = || fixture.database.find_pass(1).unwrap().unwrap();
    fixture.start_pass(10, vec![build_running_job(1, 1), build_running_job(1, 2)]);
    fixture.update_job(11, build_finished_job(1, 2));
    assert_eq!(load_pass().finished_at, None);

    fixture.update_job(12, build_blocked_job(1, 1));
    fixture.update_job(13, build_finished_job(1, 1));

    let pass = load_pass();
    assert_eq!((pass.started_at, pass.finished_at), (to_time(10), Some(to_time(12))));
    assert_eq!(pass.entries, [build_finished_job(1, 1), build_finished_job(1, 2)]);
    assert_eq!(fixture.count_history_events(), 4, "expected two events of the pass and one for each job");
    assert!(fixture.database.find_pass(2).unwrap().is_none());
}

#[test]
fn pass_with_an_open_job_is_retained_and_then_ages_from_its_latest_change() {
    let fixture = HistoryFixture::new(2, 100);
    fixture.start_pass(1, vec![build_blocked_job(1, 1)]);
    for id in 2..=5 {
        fixture.start_pass(id as i64, vec![build_finished_job(id, id)]);
    }
    assert_eq!(fixture.list_pass_ids(u32::MAX), [5, 4, 1]);
    assert_eq!(fixture.list_pass_ids(2), [5, 1]);
    assert_eq!(fixture.list_pass_ids(0), [1]);

    fixture.update_job(6, build_finished_job(1, 1));
    fixture.start_pass(7, vec![build_finished_job(6, 6)]);

    assert_eq!(fixture.list_pass_ids(u32::MAX), [6, 1]);
}

#[test]
fn pass_that_only_repeats_a_failure_is_deleted_unless_the_user_requested_it() {
    let fixture = HistoryFixture::new(1, 100);
    fixture.commit(1, Decision { pass_id: Some(1), is_manual: true, ..Decision::default() });
    fixture.start_pass(2, vec![build_running_job(2, 1)]);
    assert_eq!(fixture.list_pass_ids(u32::MAX), [2, 1]);

    fixture.update_job(3, HistoryEntry { already_reported: true, ..build_finished_job(2, 1) });
    // A later event of a job does not restore its deleted pass.
    fixture.update_job(4, build_finished_job(2, 1));

    assert_eq!(fixture.list_pass_ids(u32::MAX), [1]);
    assert_eq!(fixture.count_history_events(), 2);
}

#[test]
fn audit_and_history_events_have_independent_retention_and_seq_has_no_gaps() {
    for (keep_passes, keep_audit_rows, expected_passes, expected_seqs) in
        [(3, 1, &[4, 3, 2][..], &[4][..]), (1, 3, &[4], &[2, 3, 4])]
    {
        let fixture = HistoryFixture::new(keep_passes, keep_audit_rows);
        for id in 1..=4 {
            fixture.start_pass(id as i64, vec![build_finished_job(id, id)]);
        }
        assert_eq!(fixture.list_pass_ids(u32::MAX), expected_passes);
        assert_eq!(fixture.list_audit_seqs(), expected_seqs);
    }
}
