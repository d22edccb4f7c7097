//! The program on the probe point of the hook engine's helper. The helper records the calls itself, and
//! takes this trap only so that the thread's use of resources is read.

use aya_ebpf::macros::uprobe;
use aya_ebpf::programs::ProbeContext;

use crate::state::{processes, threads};
use crate::telemetry::{helper, marks, resources};
use crate::{arch, bpf, clock, hit};

/// The argument is the number of garbage collections so far, or `u64::MAX` if the helper does not know it.
#[uprobe]
fn hook(context: ProbeContext) -> u32 {
    let collections = arch::argument::<0>(&context);
    let now_ns = bpf::now_ns();
    let Some(thread) = threads::current_unless_exiting() else { return 0 };
    let Some(stats) = processes::stats(thread.process) else { return 0 };
    marks::set_in_hit(thread, true);
    clock::catch_up(thread, now_ns);
    helper::read_activity(thread);
    resources::on_hit(thread, stats, now_ns, collections);
    marks::set_in_hit(thread, false);
    hit::count(&mut stats.helper_traps, &mut stats.helper_program_ns, now_ns);
    0
}
