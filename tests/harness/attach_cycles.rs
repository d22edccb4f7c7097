//! Attaches the hook engine to a busy target and detaches it, over and over.

use std::time::Instant;

use rustix::process::Signal;
use serde_json::json;

use crate::python::Python;
use crate::tracer::{Tracer, perfx};
use crate::workload::Workload;

/// Runs the cycles, and panics if the target is harmed. In one cycle of every `kill_every`, it kills perfx at
/// a random moment.
pub fn run(python: &Python, cycles: usize, kill_every: usize, seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let label = format!("{}, seed {seed}", python.label);
    let mut workload = Workload::start(python, "self_checking");
    workload.ask("self_checking.start()");
    let arguments = format!(
        "trace --pid {} --engine hook --func self_checking.square --func self_checking.halves --duration 20ms --format json",
        workload.pid
    );
    let mut usual = std::time::Duration::ZERO;
    for cycle in 1..=cycles {
        // ptrace finds a busy main thread running Python, and an idle one in a system call. Both cases must
        // work.
        let is_spinning = random.bool();
        if is_spinning {
            workload.ask("self_checking.spin()");
        }
        let start = Instant::now();
        let tracer = Tracer::spawn(&mut perfx(&arguments));
        let is_killed = cycle % kill_every == 0;
        if is_killed {
            std::thread::sleep(usual.mul_f64(random.f64()));
            tracer.signal(Signal::KILL);
        }
        let finished = tracer.wait();
        if !is_killed {
            usual = start.elapsed();
            assert_eq!(finished.json()["lost"]["unexpected_state"], 0, "{label}, cycle {cycle}");
        }
        workload.send("self_checking.check(), self_checking.is_hooked()");
        if is_spinning {
            workload.reply();
        }
        let state = workload.reply();
        assert!(
            state[0] == json!([]) && (is_killed || state[1] == false),
            "{label}, cycle {cycle}: {state} {}",
            finished.stderr
        );
    }
    let copies =
        workload.ask("len({line.split()[4] for line in open('/proc/self/maps') if 'perfx-helper' in line})");
    assert!(copies.as_u64() <= Some(2), "{label}: {copies} copies of the helper");
    assert_eq!(workload.finish(), Some(0), "{label}");
}
