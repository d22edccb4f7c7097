//! What the fuzzers share: seeded cases, limits on their memory and time, and mutators.
//!
//! They are the tests whose names start with `fuzz_`. `PERFX_FUZZ_ROUNDS` multiplies their cases.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io::Write as _;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

pub use fastrand::Rng;
use rustix::time::{ClockId, clock_gettime};
use serde_json::{Value, json};

const MAX_BYTES: usize = 128 << 20;
/// Here the allocator refuses, which ends all the tests before the machine suffers.
const FATAL_BYTES: usize = 8 * MAX_BYTES;
/// In CPU time, which a busy machine does not stretch.
const MAX_TIME: Duration = Duration::from_secs(10);
const HANG: Duration = Duration::from_mins(3);
const MAX_FAILURES: usize = 50;

thread_local! {
    /// During a case: the bytes that it holds, and their peak.
    static HELD: Cell<Option<(usize, usize)>> = const { Cell::new(None) };
    static SEED: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Whether there is room.
fn count(taken: usize, freed: usize) -> bool {
    let Some((held, peak)) = HELD.get() else { return true };
    let held = held.saturating_add(taken).saturating_sub(freed);
    HELD.set((held <= FATAL_BYTES).then_some((held, peak.max(held))));
    if held > FATAL_BYTES {
        let _ = writeln!(std::io::stderr(), "seed {} takes {held} bytes", SEED.get());
    }
    held <= FATAL_BYTES
}

// SAFETY: each request goes to the system's allocator as it is, or is refused.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        if count(layout.size(), 0) { unsafe { System.alloc(layout) } } else { std::ptr::null_mut() }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(0, layout.size());
        // SAFETY: the block came from there.
        unsafe { System.dealloc(block, layout) }
    }
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap()
}

/// Runs `case` with each seed from 0. It says whether its input was accepted: a fuzzer
/// that sees only one answer either spoils nothing, or gets past no first check.
pub fn run(cases: u64, mut case: impl FnMut(&mut Rng) -> bool) {
    let rounds = std::env::var("PERFX_FUZZ_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap());
    let (fuzzer, (begun, news)) = (std::thread::current(), mpsc::channel());
    std::thread::spawn(move || {
        let mut seed = 0;
        loop {
            match news.recv_timeout(HANG) {
                Ok(next) => seed = next,
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => break,
            }
        }
        // The test runner would lose what `eprintln!` writes.
        let _ = writeln!(std::io::stderr(), "{} hangs with seed {seed}", fuzzer.name().unwrap_or_default());
        std::process::exit(1);
    });
    let (mut failures, mut accepted, cases) = (Vec::new(), 0, cases * rounds);
    for seed in 0..cases {
        begun.send(seed).unwrap();
        let start = cpu_time();
        SEED.set(seed);
        HELD.set(Some((0, 0)));
        let outcome = catch_unwind(AssertUnwindSafe(|| case(&mut Rng::with_seed(seed))));
        let (peak, time) =
            (HELD.take().map_or(FATAL_BYTES, |(_, peak)| peak), cpu_time().saturating_sub(start));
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

pub fn pick<'a, T>(random: &mut Rng, items: &'a [T]) -> &'a T {
    &items[random.usize(..items.len())]
}

/// A number near `old`, or at the edge of some type.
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

/// Changes a few places, and keeps the length.
pub fn overwrite(random: &mut Rng, bytes: &mut [u8]) {
    for _ in 0..random.u8(1..4) {
        let width = *pick(random, &[1, 2, 4, 8]);
        let start = random.usize(..=bytes.len()) / width * width;
        if let Some(place) = bytes.get_mut(start..start + width) {
            let old = place.iter().rev().fold(0, |old, &byte| old << 8 | u64::from(byte));
            place.copy_from_slice(&number(random, old).to_le_bytes()[..width]);
        }
    }
}

/// Changes a few places, or cuts or repeats a part.
pub fn bytes(random: &mut Rng, sound: &[u8]) -> Vec<u8> {
    let (mut bytes, start) = (sound.to_vec(), random.usize(..=sound.len()));
    let part = start..random.usize(start..=sound.len().min(start + 64));
    match random.u8(..6) {
        0 => bytes.truncate(start),
        1 => drop(bytes.drain(part)),
        2 => drop(bytes.splice(start..start, sound[part].repeat(1 << random.u32(..14)))),
        _ => overwrite(random, &mut bytes),
    }
    bytes
}

/// Mostly it keeps each value's type, so that the damage gets past the parser.
pub fn json(random: &mut Rng, sound: &Value) -> Vec<u8> {
    let mut value = sound.clone();
    let rarity = 1 << random.u32(..7);
    spoil(random, &mut value, rarity, false);
    if random.u8(..4) == 0 {
        reshape(random, &mut value);
    }
    let text = value.to_string().into_bytes();
    if random.u8(..10) == 0 { bytes(random, &text) } else { text }
}

/// Changes one value in `rarity`. `is_narrow` says that its whole numbers must fit 32 bits.
fn spoil(random: &mut Rng, value: &mut Value, rarity: u32, is_narrow: bool) {
    const FLOATS: [f64; 7] = [0.0, 5e-324, 1e-300, 0.5, 1e19, 1e150, f64::MAX];
    const TEXTS: [&str; 6] = ["", "é𠀀", "\0\n\x1b[2J", "</script>]]>|`", "O(2^n)", "unknown"];
    /// A change to these only leads to the same first refusal.
    const KEPT: [&str; 4] = ["format", "version", "protocol", "sequence"];
    const NARROW: &str =
        "pid thread line exit_status context_switches size parent place frame rss_bytes rss_change_bytes";
    match value {
        Value::Object(fields) => {
            for (key, field) in fields.iter_mut().filter(|(key, _)| !KEPT.contains(&key.as_str())) {
                spoil(random, field, rarity, is_narrow || NARROW.split(' ').any(|narrow| narrow == key));
            }
        }
        Value::Array(items) => {
            for item in &mut *items {
                spoil(random, item, rarity, is_narrow);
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

/// Gives one value, at any level, another type.
fn reshape(random: &mut Rng, value: &mut Value) {
    let inner: Vec<&mut Value> = match value {
        Value::Object(fields) => fields.values_mut().collect(),
        Value::Array(items) => items.iter_mut().collect(),
        _ => Vec::new(),
    };
    if let Some(inner) = random.choice(inner).filter(|_| random.u8(..5) > 0) {
        return reshape(random, inner);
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
    // This way of panicking skips the backtrace, which is slow.
    assert!(fails(|random| random.bool() || random.bool() && std::panic::resume_unwind(Box::new(()))));
    assert!(fails(|random| Vec::<u8>::with_capacity(MAX_BYTES + 1).is_empty() && random.bool()));
}
