//! What perfx shows and writes while a trace or `perfx top` is running.

mod call_log;
mod completeness;
mod errors;
mod finding_lines;
mod keys;
mod live_output;
mod printer;
mod progress;
mod slow_call;
mod terminal;
mod top_view;
mod trace_view;
mod widgets;

pub use self::live_output::LiveOutput;
pub use self::printer::BackgroundPrinter;
pub use self::terminal::SuspendHandle;
pub use self::top_view::TopView;
pub use self::trace_view::ViewOptions;
