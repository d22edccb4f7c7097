//! Reads the memory of the running process, and that of the kernel.

use aya_ebpf::helpers::generated as helper;
use perfx_common::python::ReadMemory;
use perfx_common::telemetry::peer::{NAME_BYTES, ReadStrings};

macro_rules! memory {
    ($name:ident, $read:ident) => {
        pub struct $name;

        impl ReadMemory for $name {
            #[inline(always)]
            fn number(&self, address: u64, bytes: u32) -> Option<u64> {
                let mut value = [0];
                self.copy(address, &mut value, bytes).then_some(value[0])
            }

            #[inline(always)]
            fn copy<const WORDS: usize>(&self, address: u64, words: &mut [u64; WORDS], bytes: u32) -> bool {
                let bytes = bytes.min(8 * WORDS as u32);
                // SAFETY: No more is written than `words` holds, and a bad source address only gives an
                // error.
                unsafe { helper::$read(words.as_mut_ptr().cast(), bytes, address as *const _) == 0 }
            }
        }
    };
}
memory!(UserMemory, bpf_probe_read_user);
memory!(KernelMemory, bpf_probe_read_kernel);

impl ReadStrings for KernelMemory {
    #[inline(always)]
    fn copy_string(&self, address: u64, words: &mut [u64; NAME_BYTES / 8]) {
        // SAFETY: No more is written than `words` holds, and a bad source address only gives an error.
        unsafe {
            helper::bpf_probe_read_kernel_str(
                words.as_mut_ptr().cast(),
                NAME_BYTES as u32,
                address as *const _,
            )
        };
    }
}
