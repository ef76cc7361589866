//! The inputs that every part of an observation needs.

use crate::os::process::{OS_PROCESSES, ProcessTable};
use crate::rules::Rules;

#[derive(Clone, Copy)]
pub(super) struct ObserverContext<'a> {
    pub rules: &'a Rules,
    pub processes: &'a dyn ProcessTable,
}

impl ObserverContext<'_> {
    /// For the processes that this process has started itself.
    pub fn with_os_processes(rules: &Rules) -> ObserverContext<'_> {
        ObserverContext { rules, processes: OS_PROCESSES }
    }
}
