//! Writes the `--calls` file, which has a line of JSON for each call.

use std::io::{self, BufWriter, Write};

use perfx_results::error::Result;
use perfx_results::model::LoggedCall;

use crate::output::PendingFile;
use crate::trace::pipeline::CompletedCall;

const BUFFER_BYTES: usize = 64 << 10;

pub struct CallLog {
    file: BufWriter<PendingFile>,
    /// The first error in writing. Nothing more is written after it, and the trace goes on.
    error: Option<io::Error>,
}

impl CallLog {
    pub fn new(file: PendingFile) -> Self {
        Self { file: BufWriter::with_capacity(BUFFER_BYTES, file), error: None }
    }

    pub fn add(&mut self, function: &str, call: &CompletedCall) {
        if self.error.is_none() {
            self.error = self
                .write_line(&LoggedCall {
                    function,
                    id: call.id(),
                    parent_id: call.parent_id(),
                    call: call.describe(),
                })
                .err();
        }
    }

    fn write_line(&mut self, call: &LoggedCall) -> io::Result<()> {
        serde_json::to_writer(&mut self.file, call)?;
        self.file.write_all(b"\n")
    }

    /// Gives the file its final name, or reports the error that kept it from being written.
    pub fn finish(mut self) -> Result<()> {
        let written = match self.error {
            Some(error) => Err(error),
            None => self.file.flush(),
        };
        let (file, _unwritten) = self.file.into_parts();
        file.commit(written)
    }
}
