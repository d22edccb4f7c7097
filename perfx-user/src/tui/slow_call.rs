//! A slow call, and the line that is printed for it.

use perfx_results::model::Call;
use perfx_results::report::console;

use crate::trace::pipeline::CompletedCall;

pub struct SlowCall {
    pub function: String,
    pub call: Call,
}

impl SlowCall {
    pub fn new(function: &str, call: &CompletedCall) -> Self {
        Self { function: function.to_owned(), call: call.describe() }
    }

    pub fn to_line(&self) -> String {
        let mostly = console::mostly(&self.call).map(|mostly| format!("  {mostly}")).unwrap_or_default();
        format!("slow: {}  {}{mostly}", self.function, console::call(&self.call))
    }
}
