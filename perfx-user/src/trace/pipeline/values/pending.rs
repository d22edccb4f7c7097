//! Holds the values that have arrived ahead of their calls.
//!
//! The values from a call's start wait under its token. A call's own record has no token, so the helper reports
//! something just before each such call ends, and the values then wait under the thread.

use perfx_common::calls::{self, CallEvent, flag};
use perfx_common::hook::expressions::{MAX_READS_PER_CODE, ValueHeader, value_kind};
use perfx_common::telemetry::marks::TextHeader;
use perfx_common::watch::exception::ExceptionRecord;
use perfx_results::model::value::RaisedException;

use super::call_values::CallValues;
use super::value::{Value, decode_exception};
use crate::trace::ids::ProcessKey;
use crate::trace::pipeline::fast_map::FastMap;
use crate::trace::pipeline::records;
use crate::trace::pipeline::symbolize::{Interpreter, Symbolizer};

/// The values of a call that is lost are never taken. So each table starts again when it has this many entries.
const MAX_OPEN_CALLS: usize = 32_768;
const MAX_THREADS: usize = 1_024;

#[derive(Default)]
pub struct PendingValues {
    /// The values of the calls in progress, by process and token.
    open: FastMap<(ProcessKey, u64), CallValues>,
    /// The token and the values of the call that each thread is ending.
    ending: FastMap<(ProcessKey, u32), (u64, CallValues)>,
}

impl PendingValues {
    pub fn add(&mut self, record: &[u8]) -> Option<()> {
        let (TextHeader { header: mark, detail }, text) = records::parse_text(record)?;
        let header = ValueHeader::from_detail(detail);
        let (token, bytes) = text.split_first_chunk()?;
        let values = self.batch(header, ProcessKey(mark.process), mark.thread, u64::from_le_bytes(*token))?;
        if header.kind == value_kind::EXCEPTION {
            values.exception = Some(Box::new(decode_exception(header, bytes)));
        } else if values.values.len() < MAX_READS_PER_CODE {
            values.values.push((header.label.into(), Value::decode(header, bytes)?));
        }
        Some(())
    }

    /// Adds the exception that a kernel program has read, just before the end of its call.
    pub fn add_exception(&mut self, record: &[u8], symbolizer: &mut Symbolizer) -> Option<()> {
        let ExceptionRecord { header, token, frame, class } = records::parse(record)?;
        let class = class.split(|&byte| byte == 0).next().filter(|name| !name.is_empty())?;
        let place = symbolizer.code(Interpreter::of(&header), &frame).and_then(|code| code.place_of(&frame));
        let only_event = ValueHeader { is_at_end: true, begins_batch: true, ..ValueHeader::default() };
        let values = self.batch(only_event, ProcessKey(header.process), header.thread, token)?;
        values.exception = Some(Box::new(RaisedException {
            class: String::from_utf8_lossy(class).into_owned(),
            function: place.as_ref().map(|place| place.function.to_string()),
            file: place.as_ref().map(|place| place.file.to_string()),
            line: place.map(|place| place.line),
        }));
        Some(())
    }

    /// Returns the values that an event adds to. Returns `None` if the beginning of its batch has been lost.
    fn batch(
        &mut self,
        header: ValueHeader,
        process: ProcessKey,
        thread: u32,
        token: u64,
    ) -> Option<&mut CallValues> {
        if header.begins_batch {
            if self.open.len() >= MAX_OPEN_CALLS {
                self.open.clear();
            }
            if self.ending.len() >= MAX_THREADS {
                self.ending.clear();
            }
            if header.is_at_end {
                let from_start = self.open.remove(&(process, token)).unwrap_or_default();
                self.ending.insert((process, thread), (token, from_start));
            } else {
                self.open.insert((process, token), CallValues::default());
            }
        }
        if !header.is_at_end {
            return self.open.get_mut(&(process, token));
        }
        let (ending_token, values) = self.ending.get_mut(&(process, thread))?;
        (*ending_token == token).then_some(values)
    }

    #[inline]
    pub fn take(&mut self, call: &CallEvent) -> CallValues {
        if self.ending.is_empty() {
            CallValues::default()
        } else {
            self.take_ending(call).unwrap_or_default()
        }
    }

    fn take_ending(&mut self, call: &CallEvent) -> Option<CallValues> {
        let (token, values) = self.ending.remove(&(ProcessKey(call.process), call.thread))?;
        let has_same_outcome = values.exception.is_some() == call.has(flag::RAISED);
        (calls::function_of(token) == call.function && has_same_outcome).then_some(values)
    }

    /// Takes the values of the calls in progress, each with its process and its token.
    pub fn take_open(&mut self) -> impl Iterator<Item = ((ProcessKey, u64), CallValues)> + use<> {
        std::mem::take(&mut self.open).into_iter()
    }
}

#[cfg(test)]
mod tests {
    use perfx_common::telemetry::marks::MarkHeader;

    use super::*;
    use crate::cpython::RequestedValues;
    use crate::cpython::frameworks::Role;
    use crate::fuzz;

    fn record(thread: u32, token: u64, header: ValueHeader, number: u64) -> Vec<u8> {
        let text =
            TextHeader { header: MarkHeader { thread, ..MarkHeader::default() }, detail: header.to_detail() };
        [bytemuck::bytes_of(&text), &token.to_le_bytes(), &number.to_le_bytes()].concat()
    }

    fn start(token: u64, number: u64) -> Vec<u8> {
        let label = Role::COUNT as u8;
        record(
            1,
            token,
            ValueHeader { kind: value_kind::INTEGER, label, begins_batch: true, ..ValueHeader::default() },
            number,
        )
    }

    fn end(thread: u32, token: u64) -> Vec<u8> {
        record(
            thread,
            token,
            ValueHeader { is_at_end: true, begins_batch: true, ..ValueHeader::default() },
            0,
        )
    }

    #[test]
    fn a_call_gets_its_own_values_on_whichever_thread_it_ends() {
        let mut pending = PendingValues::default();
        // The end of the first call in the frame at 0x100 is lost.
        for record in [start(0x100, 1), start(0x100, 2), start(0x200, 3), end(7, 0x100), end(1, 0x200)] {
            pending.add(&record);
        }
        let mut take =
            |thread, function| pending.take(&CallEvent { thread, function, ..CallEvent::default() }).values;
        assert_eq!(take(7, 0), [(Role::COUNT, Value::Integer(2))]);
        assert_eq!(take(7, 0), []);
        assert_eq!(take(1, 5), [], "the call that ended there was lost, and this is another function's");
    }

    #[test]
    fn fuzz_reported_values() {
        let requested =
            RequestedValues::new(&["len(a.__dict__['b'][0])".parse().unwrap()], None, None).unwrap();
        fuzz::run(5_000, |random| {
            let mut pending = PendingValues::default();
            let header = ValueHeader {
                kind: random.u8(..11),
                label: Role::COUNT as u8,
                begins_batch: true,
                is_cut: random.bool(),
                argument: random.u32(..8) | random.u32(..4) << 8,
                ..ValueHeader::default()
            };
            let valid = record(1, 0x100, header, random.u64(..));
            pending.add(&fuzz::bytes(random, &valid));
            pending.add(&end(1, 0x100));
            let values = pending.take(&CallEvent { thread: 1, ..CallEvent::default() });
            serde_json::to_string(&values.captured(&requested.0)).unwrap();
            values.describe(&requested.0[0]).is_ok()
        });
    }
}
