//! The statistics of one function's calls by their values.

use std::collections::BTreeMap;

use perfx_common::calls::flag;

use super::times_by_size::{SizedCall, TimesBySize};
use super::value_table::ValueTable;
use crate::cpython::RequestedValue;
use crate::trace::pipeline::completed_call::CompletedCall;
use crate::trace::pipeline::values::Value;

#[derive(Default)]
pub struct InputStats {
    /// The table of each expression, by its index.
    pub tables: BTreeMap<usize, ValueTable>,
    pub sizes: TimesBySize,
}

impl InputStats {
    /// `free_tables` is how many more tables all functions together may have.
    pub(super) fn add(&mut self, call: &CompletedCall, free_tables: &mut usize) {
        for requested in call.requested {
            if requested.is_size {
                self.add_size(call, requested);
            }
            let Some(value) = call.values.get(requested) else { continue };
            if !self.tables.contains_key(&requested.index) && *free_tables > 0 {
                *free_tables -= 1;
                self.tables.insert(requested.index, ValueTable::default());
            }
            if let Some(table) = self.tables.get_mut(&requested.index)
                && !call.is_warm_up
                && !call.event.has(flag::RECURSIVE)
            {
                table.add(value, call.event.wall_ns, call.times);
            }
        }
    }

    fn add_size(&mut self, call: &CompletedCall, requested: &RequestedValue) {
        let event = call.event;
        let size = call.values.get(requested).and_then(Value::to_size);
        if let Some(size @ 1..) = size
            && !event.has(flag::WALL_TIME_ONLY)
        {
            return self.sizes.add(SizedCall { size, cpu_ns: event.cpu_ns() }, event.has(flag::RECURSIVE));
        }
        self.sizes.obstacle.get_or_insert_with(|| {
            let expression = &requested.expression.text;
            match call.values.describe(requested) {
                Err(reason) => format!("{expression} is unavailable: {reason}"),
                Ok(_) if size >= Some(1) => "no call has a CPU time".to_owned(),
                Ok(_) => format!("{expression} was not a number of at least 1 in any call"),
            }
        });
    }
}
