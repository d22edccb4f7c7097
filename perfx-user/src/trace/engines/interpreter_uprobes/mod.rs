//! The usdt and uprobe engines put uprobes in the interpreter itself, so every Python call hits them.

mod engine;
mod points;

use self::engine::UprobeFactory;
use super::spec::{Capabilities, EngineSpec};

pub static USDT: EngineSpec = EngineSpec {
    name: "usdt",
    capabilities: Capabilities {
        has_helper: false,
        uses_watchpoints: false,
        times_blocks: false,
        sees_suspensions: true,
    },
    maps: &["CODES", "INTERPRETERS"],
    uprobe_programs: &[],
    describe_cost: |_| "runs nothing in the process; two uprobe hits on every Python call",
    check_interpreter: |process, runtime| points::on_markers(process, runtime).map(drop),
    obstacle: |_, _, _| None,
    check_targets: |_, _| Ok(()),
    start: |context| {
        Ok(Box::new(UprobeFactory {
            context,
            name: "usdt",
            program: "usdt",
            find_points: points::on_markers,
        }))
    },
};

pub static EVALUATION_LOOP: EngineSpec = EngineSpec {
    name: "uprobe",
    maps: &["CODES", "INTERPRETERS", "EVALUATING"],
    check_interpreter: |process, runtime| points::on_evaluation_loop(process, runtime).map(drop),
    start: |context| {
        Ok(Box::new(UprobeFactory {
            context,
            name: "uprobe",
            program: "evaluation_loop",
            find_points: points::on_evaluation_loop,
        }))
    },
    ..USDT
};
