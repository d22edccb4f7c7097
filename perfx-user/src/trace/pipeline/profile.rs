//! Adds up `perfx top`'s samples by function.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Duration;

use perfx_common::telemetry::stack::Frame;
use perfx_results::model::breakdown::Place;
use perfx_results::model::profile::{Ranked, Sampled};

use super::joining::read_stack;
use super::sources::{Origin, Sources};
use crate::cpython::{Runtime, catalog};
use crate::trace::registry::Registry;
use crate::trace::sampler::{Listener, Nap};

const MAX_BYTES: usize = 8 << 20;
const MAX_THREADS: usize = 65_536;
/// For each of the four figures.
const FUNCTIONS_KEPT: usize = 100;

pub struct Profiler {
    sources: Sources,
    period_ns: u64,
    functions: Vec<Ranked>,
    numbers: HashMap<Place, usize>,
    bytes: usize,
    /// How long each thread had waited for a CPU by its last sample.
    run_delays: HashMap<(u64, u32), u64>,
    pub cpu: Sampled,
    pub wall: Sampled,
    pub cpu_outside_python: Sampled,
    pub cut_stacks: u64,
}

impl Profiler {
    pub fn new(registry: Registry, period: Duration) -> Self {
        Self {
            sources: Sources::new(registry),
            period_ns: period.as_nanos() as u64,
            functions: Vec::new(),
            numbers: HashMap::new(),
            bytes: 0,
            run_delays: HashMap::new(),
            cpu: Sampled::default(),
            wall: Sampled::default(),
            cpu_outside_python: Sampled::default(),
            cut_stacks: 0,
        }
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= MAX_BYTES
    }

    fn number(&mut self, place: &Place) -> Option<usize> {
        if !self.numbers.contains_key(place) && !self.is_full() {
            self.bytes += 2 * size_of::<Ranked>() + place.function.len() + place.file.len();
            self.numbers.insert(place.clone(), self.functions.len());
            let none = Sampled::default();
            self.functions.push(Ranked {
                place: place.clone(),
                selector: None,
                self_cpu: none,
                total_cpu: none,
                self_wall: none,
                total_wall: none,
            });
        }
        self.numbers.get(place).copied()
    }

    fn add(&mut self, process: (u64, u32), frames: &[Frame], is_running: bool, wall_ns: u64) {
        let mut stack = Vec::new();
        for frame in frames {
            let Some(routine) = self.sources.routine(process, frame).filter(|routine| !routine.is_implicit())
            else {
                continue;
            };
            stack.extend(self.number(&routine.place).map(|number| (number, routine.origin)));
        }
        let period_ns = self.period_ns;
        let charge = |cpu: &mut Sampled, wall: &mut Sampled| {
            wall.add(wall_ns);
            if is_running {
                cpu.add(period_ns);
            }
        };
        charge(&mut self.cpu, &mut self.wall);
        let own = stack.iter().find(|(_, origin)| *origin != Origin::StandardLibrary).or(stack.first());
        match own.map(|&(number, _)| &mut self.functions[number]) {
            Some(function) => charge(&mut function.self_cpu, &mut function.self_wall),
            None => charge(&mut self.cpu_outside_python, &mut Sampled::default()),
        }
        stack.sort_unstable();
        stack.dedup();
        for (number, _) in stack {
            let function = &mut self.functions[number];
            charge(&mut function.total_cpu, &mut function.total_wall);
        }
    }

    /// Those that rank highly by any figure.
    fn leaders(&self) -> Vec<usize> {
        let figures: [fn(&Ranked) -> Sampled; 4] =
            [|one| one.self_cpu, |one| one.self_wall, |one| one.total_cpu, |one| one.total_wall];
        let best = |figure: fn(&Ranked) -> Sampled| {
            let mut numbers: Vec<usize> = (0..self.functions.len()).collect();
            numbers.sort_by_key(|&number| Reverse(figure(&self.functions[number]).time_ns));
            numbers.into_iter().take(FUNCTIONS_KEPT)
        };
        let mut numbers: Vec<usize> = figures.into_iter().flat_map(best).collect();
        numbers.sort_by_key(|&number| {
            (Reverse(figures.map(|figure| figure(&self.functions[number]).time_ns)), number)
        });
        numbers.dedup();
        numbers
    }

    pub fn ranked(&self) -> Vec<Ranked> {
        self.leaders().into_iter().map(|number| self.functions[number].clone()).collect()
    }
}

impl Listener for Profiler {
    fn record(&mut self, bytes: &[u8]) {
        let Some((stack, frames)) = read_stack(bytes) else { return };
        if self.run_delays.len() >= MAX_THREADS {
            self.run_delays.clear();
        }
        // A thread that waits for a CPU is neither asleep nor sampled, so its next sample stands for that.
        let before_ns = self.run_delays.insert((stack.head.process, stack.head.thread), stack.run_delay_ns);
        let queued_ns = before_ns.map_or(0, |before_ns| stack.run_delay_ns.saturating_sub(before_ns));
        self.cut_stacks += u64::from(stack.is_cut != 0);
        self.add((stack.head.process, stack.head.version), frames, true, self.period_ns + queued_ns);
    }

    fn asleep(&mut self, process: (u64, u32), nap: &Nap, time: Duration) {
        self.cut_stacks += u64::from(nap.is_cut);
        self.add(process, &nap.frames, false, time.as_nanos() as u64);
    }

    fn part_with(&mut self, runtime: &Runtime) {
        let unnamed: Vec<usize> =
            self.leaders().into_iter().filter(|&number| self.functions[number].selector.is_none()).collect();
        let files = unnamed.iter().map(|&number| &*self.functions[number].place.file).collect();
        let selectors = catalog::selectors_in(runtime, &files);
        for number in unnamed {
            let Ranked { place, selector, .. } = &mut self.functions[number];
            *selector = selectors.get(&catalog_key(place)).cloned();
        }
    }
}

/// What `--func` takes for the function that is defined at `place`.
pub fn selector_of(runtime: &Runtime, place: &Place) -> Option<String> {
    catalog::selectors_in(runtime, &[&*place.file].into()).remove(&catalog_key(place))
}

fn catalog_key(place: &Place) -> (String, u32, String) {
    (place.file.to_string(), place.line, place.function.rsplit('.').next().unwrap_or_default().to_owned())
}
