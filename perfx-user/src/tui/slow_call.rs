//! A slow call, and the line that is printed for it.

use perfx_results::model::Call;
use perfx_results::report::call_line;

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
        format!("slow: {}  {}", self.function, call_line(&self.call))
    }
}
