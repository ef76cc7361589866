//! Converts the errors of a step to failures.

use crate::host::HostError;
use crate::step::{FailureCode, StepFailure};

/// Returns a failure with the messages of all causes of `error`, and the code of the outermost cause that has one.
pub(super) fn classify_error(error: &anyhow::Error) -> StepFailure {
    let code = match error.downcast_ref::<StepFailure>() {
        Some(failure) => failure.code,
        None if error.is::<HostError>() => FailureCode::HostError,
        None if error.is::<std::io::Error>() => FailureCode::IoError,
        None => FailureCode::Other,
    };
    StepFailure::new(code, format!("{error:#}"))
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;
    use crate::step::step_failure;

    #[test]
    fn code_is_that_of_the_outermost_classified_cause() {
        let create_io_error = || anyhow!(std::io::Error::other("disk full")).context("cannot write a");
        let coded = || create_io_error().context(step_failure!(HandoffNotWritten, "b"));
        for (error, code, message) in [
            (create_io_error(), FailureCode::IoError, "cannot write a: disk full"),
            (coded().context("c"), FailureCode::HandoffNotWritten, "c: b: cannot write a: disk full"),
            (
                coded().context(step_failure!(AgentExited, "c")),
                FailureCode::AgentExited,
                "c: b: cannot write a: disk full",
            ),
            (anyhow!(HostError("timeout".into())), FailureCode::HostError, "timeout"),
            (anyhow!("unclassified"), FailureCode::Other, "unclassified"),
        ] {
            assert_eq!(classify_error(&error), StepFailure::new(code, message));
        }
    }
}
