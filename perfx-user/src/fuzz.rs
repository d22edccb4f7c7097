//! The harness of the fuzzers: it runs seeded cases within limits on memory and time, and mutates inputs.
//!
//! The fuzzers are the tests whose names start with `fuzz_`. `PERFX_FUZZ_ROUNDS` multiplies their cases.

use std::io::Write as _;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

pub use fastrand::Rng;
use rustix::time::{ClockId, clock_gettime};
use serde_json::{Value, json};

use crate::sys::allocator;

/// A case fails if it holds more memory than this at once.
const MAX_BYTES: usize = 128 << 20;
/// Past this, an allocation fails, which ends all the tests before the machine runs out of memory.
const FATAL_BYTES: usize = 8 * MAX_BYTES;
/// A case fails if it takes more CPU time than this. Unlike wall time, CPU time does not grow on a busy
/// machine.
const MAX_TIME: Duration = Duration::from_secs(10);
const HANG_TIMEOUT: Duration = Duration::from_mins(3);
const MAX_FAILURES: usize = 50;

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap()
}

/// Runs `case` with each seed from 0, and fails if any run panics or exceeds a limit.
///
/// `case` returns whether its input was accepted. Both answers must occur: a fuzzer that sees only one
/// either mutates nothing, or never gets past the first check.
pub fn run(cases: u64, mut case: impl FnMut(&mut Rng) -> bool) {
    let rounds = std::env::var("PERFX_FUZZ_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap());
    let cases = cases * rounds;
    let started_seeds = start_hang_detector();
    let mut failures = Vec::new();
    let mut accepted = 0;
    for seed in 0..cases {
        started_seeds.send(seed).unwrap();
        let start = cpu_time();
        allocator::start_measuring(seed, FATAL_BYTES);
        let outcome = catch_unwind(AssertUnwindSafe(|| case(&mut Rng::with_seed(seed))));
        let peak = allocator::stop_measuring().unwrap_or(FATAL_BYTES);
        let time = cpu_time().saturating_sub(start);
        match outcome {
            Err(_) => failures.push(format!("seed {seed} panics")),
            Ok(_) if peak > MAX_BYTES => failures.push(format!("seed {seed} takes {peak} bytes")),
            Ok(_) if time > MAX_TIME => failures.push(format!("seed {seed} takes {time:?}")),
            Ok(is_accepted) => accepted += u64::from(is_accepted),
        }
        if failures.len() == MAX_FAILURES {
            break;
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
    println!("{cases} cases, {accepted} accepted");
    assert!((1..cases).contains(&accepted));
}

/// Starts a thread that ends all the tests if the next seed is not sent to it in time.
fn start_hang_detector() -> mpsc::Sender<u64> {
    let fuzzer = std::thread::current();
    let (sender, started_seeds) = mpsc::channel();
    std::thread::spawn(move || {
        let mut seed = 0;
        loop {
            match started_seeds.recv_timeout(HANG_TIMEOUT) {
                Ok(next) => seed = next,
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => break,
            }
        }
        // The test runner captures what `eprintln!` writes, and the exit would lose it.
        let _ = writeln!(std::io::stderr(), "{} hangs with seed {seed}", fuzzer.name().unwrap_or_default());
        std::process::exit(1);
    });
    sender
}

pub fn pick<'a, T>(random: &mut Rng, items: &'a [T]) -> &'a T {
    &items[random.usize(..items.len())]
}

/// Returns a number that is near `old`, or at the edge of some type's range.
pub fn number(random: &mut Rng, old: u64) -> u64 {
    match random.u8(..6) {
        0 => random.u64(..3),
        1 => old ^ 1 << random.u32(..64),
        2 => old.wrapping_add_signed(random.i64(-16..=16)),
        3 => (1_u64 << random.u32(..64)).wrapping_sub(random.u64(..2)),
        4 => u64::MAX - random.u64(..2) * random.u64(..64),
        _ => random.u64(..) >> random.u32(..64),
    }
}

/// Overwrites a few aligned numbers in `bytes`.
pub fn overwrite(random: &mut Rng, bytes: &mut [u8]) {
    for _ in 0..random.u8(1..4) {
        let width = *pick(random, &[1, 2, 4, 8]);
        let start = random.usize(..=bytes.len()) / width * width;
        if let Some(field) = bytes.get_mut(start..start + width) {
            let old = field.iter().rev().fold(0, |old, &byte| old << 8 | u64::from(byte));
            field.copy_from_slice(&number(random, old).to_le_bytes()[..width]);
        }
    }
}

/// Returns a copy of `valid` in which a few numbers are overwritten, or a part is cut or repeated.
pub fn bytes(random: &mut Rng, valid: &[u8]) -> Vec<u8> {
    let mut bytes = valid.to_vec();
    let start = random.usize(..=valid.len());
    let part = start..random.usize(start..=valid.len().min(start + 64));
    match random.u8(..6) {
        0 => bytes.truncate(start),
        1 => drop(bytes.drain(part)),
        2 => drop(bytes.splice(start..start, valid[part].repeat(1 << random.u32(..14)))),
        _ => overwrite(random, &mut bytes),
    }
    bytes
}

/// Returns the text of a mutated copy of `valid`. Most mutations keep each value's type, so that they get
/// past the parser.
pub fn json(random: &mut Rng, valid: &Value) -> Vec<u8> {
    let mut value = valid.clone();
    let rarity = 1 << random.u32(..7);
    mutate(random, &mut value, rarity, false);
    if random.u8(..4) == 0 {
        change_type(random, &mut value);
    }
    let text = value.to_string().into_bytes();
    if random.u8(..10) == 0 { bytes(random, &text) } else { text }
}

/// Changes each leaf of `value` with a chance of one in `rarity`. If `is_narrow` is set, whole numbers
/// stay within 32 bits.
fn mutate(random: &mut Rng, value: &mut Value, rarity: u32, is_narrow: bool) {
    const FLOATS: [f64; 7] = [0.0, 5e-324, 1e-300, 0.5, 1e19, 1e150, f64::MAX];
    const TEXTS: [&str; 6] = ["", "é𠀀", "\0\n\x1b[2J", "</script>]]>|`", "O(2^n)", "unknown"];
    /// These fields are left alone, since any change to them ends in the same early refusal.
    const KEPT: [&str; 4] = ["format", "version", "protocol", "sequence"];
    /// The numbers under these keys are read into 32-bit types.
    const NARROW: &str =
        "pid thread line exit_status context_switches size parent place frame rss_bytes rss_change_bytes";
    match value {
        Value::Object(fields) => {
            for (key, field) in fields.iter_mut().filter(|(key, _)| !KEPT.contains(&key.as_str())) {
                mutate(random, field, rarity, is_narrow || NARROW.split(' ').any(|narrow| narrow == key));
            }
        }
        Value::Array(items) => {
            for item in &mut *items {
                mutate(random, item, rarity, is_narrow);
            }
            match random.u32(..8 * rarity) {
                0 => items.truncate(random.usize(..2)),
                1 => random.shuffle(items),
                2 => items.extend(items.clone()),
                _ => {}
            }
        }
        _ if random.u32(..rarity) > 0 => {}
        Value::Number(old) => {
            let sign = if random.u8(..8) == 0 { -1.0 } else { 1.0 };
            *value = match old.as_u64() {
                Some(old) if is_narrow => json!(number(random, old) as u32 >> 1),
                Some(_) if random.bool() => json!(pick(random, &[1, u64::MAX, u64::MAX])),
                Some(old) => json!(number(random, old)),
                None if old.is_i64() => json!(number(random, 0).cast_signed()),
                None => json!(sign * pick(random, &FLOATS)),
            };
        }
        Value::String(text) if random.u8(..8) == 0 => {
            *text = pick(random, &TEXTS).repeat(1 << (5 * random.u32(..3)));
        }
        Value::Bool(flag) => *flag = !*flag,
        _ => {}
    }
}

/// Replaces one value, at any depth, with one of another type.
fn change_type(random: &mut Rng, value: &mut Value) {
    let inner: Vec<&mut Value> = match value {
        Value::Object(fields) => fields.values_mut().collect(),
        Value::Array(items) => items.iter_mut().collect(),
        _ => Vec::new(),
    };
    if let Some(inner) = random.choice(inner)
        && random.u8(..5) > 0
    {
        return change_type(random, inner);
    }
    *value = match (random.u8(..4), value.take()) {
        // serde reads a structure from a list of its fields too.
        (0, Value::Object(fields)) => fields.into_values().collect(),
        (1, Value::Object(fields)) => fields.into_iter().filter(|_| random.u8(..6) > 0).collect(),
        (2, old) => (0..random.u8(1..)).fold(old, |inner, _| Value::Array(vec![inner])),
        _ => {
            pick(random, &[json!(null), json!(-1), json!(0.5), json!({}), json!({"unavailable": ""})]).clone()
        }
    };
}

#[test]
fn a_panic_a_large_allocation_and_harmless_cases_all_fail() {
    let fails = |case: fn(&mut Rng) -> bool| catch_unwind(|| run(20, case)).is_err();
    assert!(!fails(Rng::bool) && fails(|_| true));
    // `resume_unwind` panics without a backtrace, which would be slow to print.
    assert!(fails(|random| random.bool() || random.bool() && std::panic::resume_unwind(Box::new(()))));
    assert!(fails(|random| Vec::<u8>::with_capacity(MAX_BYTES + 1).is_empty() && random.bool()));
}
