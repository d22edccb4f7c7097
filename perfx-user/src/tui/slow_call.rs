//! A slow call, and the line that is printed for it.

use perfx_results::model::Call;
use perfx_results::report::call_line;

use crate::trace::pipeline::CompletedCall;

pub struct SlowCall {
    pub function: String,
    /// The key of the call's route or task, or else its value of `--group-by`. A leading `~` marks an estimate.
    pub group: Option<String>,
    /// Whether the call returned, but has failed in its framework's terms.
    pub has_failed: bool,
    pub call: Call,
}

impl SlowCall {
    pub fn new(function: &str, completed: &CompletedCall) -> Self {
        let call = completed.describe();
        let group = completed.group.or(completed.value_group).map(|group| {
            let mark = if group.is_estimate && group.is_named() { "~" } else { "" };
            format!("{mark}{}", group.key)
        });
        let has_failed = !call.error && completed.group.is_some_and(|group| group.has_failed == Some(true));
        Self { function: function.to_owned(), group, has_failed, call }
    }

    pub fn to_line(&self) -> String {
        let group = self.group.as_ref().map(|key| format!("  {key}")).unwrap_or_default();
        let failed = if self.has_failed { "  failed" } else { "" };
        format!("slow: {}{group}{failed}  {}", self.function, call_line(&self.call))
    }
}
