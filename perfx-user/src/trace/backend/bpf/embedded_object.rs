//! The embedded eBPF object, patched where this kernel would reject it.

use std::borrow::Cow;
use std::sync::LazyLock;

use aya::programs::ProgramType;
use aya::sys::{BpfHelper, is_helper_supported};
use object::{Object, ObjectSection, SectionKind};

static ORIGINAL: &[u8] = aya::include_bytes_aligned!("perfx.bpf.o");

const READ_COUNTER: BpfHelper = BpfHelper::BPF_FUNC_perf_event_read_value;
/// The instruction that calls the kernel's helper function `READ_COUNTER`.
const CALL: [u8; 8] = [0x85, 0, 0, 0, READ_COUNTER as u8, 0, 0, 0];
/// The instruction `r0 = -1`, which has the effect of a call that fails.
const FAILURE: [u8; 8] = [0xb7, 0, 0, 0, 0xff, 0xff, 0xff, 0xff];

/// Returns whether eBPF programs can read perf counters. Debian's kernel 6.12.122 lacks the function
/// `READ_COUNTER`, and so rejects every program that contains a call to it.
pub fn reads_counters() -> bool {
    static IS_SUPPORTED: LazyLock<bool> =
        LazyLock::new(|| is_helper_supported(ProgramType::RawTracePoint, READ_COUNTER).unwrap_or(true));
    *IS_SUPPORTED
}

/// Returns the object to load.
pub fn bytes() -> &'static [u8] {
    static PATCHED: LazyLock<Cow<[u8]>> =
        LazyLock::new(|| if reads_counters() { ORIGINAL.into() } else { without_counters().into() });
    &PATCHED
}

/// Returns a copy of the object in which every read of a counter fails.
fn without_counters() -> Vec<u8> {
    let mut bytes = ORIGINAL.to_vec();
    let file = object::File::parse(ORIGINAL);
    let code = file.iter().flat_map(Object::sections).filter(|section| section.kind() == SectionKind::Text);
    for (start, length) in code.filter_map(|section| section.file_range()) {
        let (instructions, _) = bytes[start as usize..][..length as usize].as_chunks_mut();
        for instruction in instructions {
            if *instruction == CALL {
                *instruction = FAILURE;
            }
        }
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_call_of_the_missing_helper_is_left() {
        let calls = |bytes: &[u8]| {
            let functions = aya_obj::Object::parse(bytes).unwrap().functions.into_values();
            let calls =
                functions.flat_map(|function| function.instructions).filter(|one| one.code == CALL[0]);
            calls.map(|call| call.imm).collect::<Vec<_>>()
        };
        let (reads, others): (Vec<_>, Vec<_>) =
            calls(ORIGINAL).into_iter().partition(|&helper| helper == READ_COUNTER as i32);
        assert!(!reads.is_empty());
        assert_eq!(calls(&without_counters()), others);
    }
}
