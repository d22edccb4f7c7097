//! What all of a trace's processes share.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::mem::discriminant;

use perfx_results::error::Result;
use perfx_results::model::Warning;
use perfx_results::text;
use tokio::sync::mpsc;

use super::backend::bpf::cost::Prices;
use super::backend::bpf::loader::Kernel;
use super::backend::bpf::telemetry::Telemetry;
use super::backend::bpf::telemetry::counters::Counter;
use super::backend::bpf::telemetry::sampler::{self, Sampler};
use super::backend::bpf::uprobes;
use super::engines::{Aim, Engine, hook};
use super::probes::drivers;
use super::registry::{Entry, Place, Registry};
use crate::config::{Settings, Switch};
use crate::cpython::selection::{Choice, Matches, Selection};
use crate::cpython::{Basis, LoadedCode, NativeSelector, READS_PER_LOOKUP, Runtime};

const WARNINGS_KEPT: usize = 20;

/// What the user should hear at once. The session never writes itself, since that could block.
pub enum News {
    /// Every probe is armed.
    Armed(String),
    Line(String),
}

pub struct Rig<'a> {
    pub engine: Engine,
    pub selection: &'a Selection,
    pub follows_children: bool,
    pub follows_tests: bool,
    /// The share of one CPU that the probes may take in each process.
    pub budget: Option<f64>,
    pub kernel: Kernel,
    pub prices: Prices,
    pub registry: Registry,
    pub telemetry: Telemetry,
    /// Whether GPU drivers are to be probed, or why not.
    pub drivers: std::result::Result<(), &'static str>,
    /// The mean cost of an entry and a return. Zero until a driver has been found.
    pub driver_hit_ns: Cell<f64>,
    pub sampler: RefCell<Sampler>,
    pub supplies: hook::Supplies,
    pub warnings: RefCell<Vec<Warning>>,
    /// Watchpoint hits by the kernel's own count.
    pub watchpoint_hits: Cell<u64>,
    /// A worker can get some function only as a copy.
    pub has_unimportable: Cell<bool>,
    /// Not even a helper would know that copy, since the function has no [`Place`].
    pub has_unfollowed: Cell<bool>,
    /// Some function's name holds an object that wraps it.
    pub has_wrapped: Cell<bool>,
    /// How many processes have been found to run Python.
    pub pythons: Cell<u64>,
    /// The trace is of one process and its descendants.
    pub has_root: Cell<bool>,
    told_counts: RefCell<HashMap<Choice, usize>>,
    news: RefCell<Option<mpsc::UnboundedSender<News>>>,
}

impl<'a> Rig<'a> {
    /// `counters` is `None` if the calls are only to be timed.
    pub fn new(
        engine: Engine,
        selection: &'a Selection,
        (follows_children, follows_tests, budget): (bool, bool, Option<f64>),
        counters: Option<&[Counter]>,
        settings: Settings,
        news: mpsc::UnboundedSender<News>,
    ) -> Result<Self> {
        let kernel = Kernel::load(Some(engine))?;
        let uses_watchpoints = engine == Engine::Watch && selection.needs_python();
        let mut large = vec!["sched_process_exit", "sched_process_exec", "task_newtask"];
        large.extend(uses_watchpoints.then_some("watch_nothing"));
        if counters.is_some() {
            large.extend(["explain_sched_switch", "explain_sched_waking", "sample_calls"]);
        }
        kernel.load_ahead(&large, if engine == Engine::Hook { &["native", "hook"] } else { &[] });
        // First, so that the end of each thread that has had a hit is seen.
        let telemetry = Telemetry::start(&kernel, counters)?;
        let prices = Prices::measure(
            &kernel,
            uses_watchpoints,
            engine != Engine::Watch || !selection.natives.is_empty(),
        )?;
        let supplies = hook::Supplies::new();
        let samples_copies = prices.watchpoints.is_some_and(|measured| measured.has_copy_penalty());
        kernel.scope.change(|scope| {
            (scope.session, scope.samples_copies) = (supplies.session.into(), samples_copies.into());
        })?;
        // Each process that has watchpoints armed is a user. Explaining needs it throughout.
        let mut sampler = Sampler::default();
        if telemetry.reach.explanations.is_ok() {
            sampler = Sampler::new(&kernel, "sample_calls", sampler::PERIOD_NS)?;
            sampler.count_user(true)?;
        } else if samples_copies {
            sampler = Sampler::new(&kernel, "sample_copying", sampler::PERIOD_NS)?;
        }
        let is_driver = |native: &NativeSelector| {
            drivers::is_driver(native.library.rsplit('/').next().unwrap_or_default())
        };
        let drivers = telemetry.reach.explanations.and(match settings.gpu {
            Some(Switch::Off) => Err("`gpu` is false"),
            _ if selection.natives.iter().any(is_driver) => Err("--native is tracing the driver itself"),
            _ => Ok(()),
        });
        let registry = Registry::default();
        registry.lock().drivers.obstacle = drivers.err().map(str::to_owned);
        let rig = Self {
            drivers,
            driver_hit_ns: Cell::new(0.0),
            engine,
            selection,
            follows_children,
            follows_tests,
            budget,
            sampler: RefCell::new(sampler),
            telemetry,
            kernel,
            prices,
            registry,
            supplies,
            warnings: RefCell::default(),
            watchpoint_hits: Cell::new(0),
            has_unimportable: Cell::new(false),
            has_unfollowed: Cell::new(false),
            has_wrapped: Cell::new(false),
            pythons: Cell::new(0),
            has_root: Cell::new(false),
            told_counts: RefCell::default(),
            news: RefCell::new(Some(news)),
        };
        for choice in selection.choices().filter(|choice| !matches!(choice, Choice::Function(_))) {
            rig.registry.lock().enter(rig.unfound(choice), None);
        }
        Ok(rig)
    }

    /// The watch engine has not needed the price of a uprobe so far.
    pub fn price_driver_hits(&self) -> Result<()> {
        if self.driver_hit_ns.get() == 0.0 {
            let [_, emulated, stepped] = self.prices.trap_ns;
            let traps_ns =
                if stepped > 0.0 { [emulated, stepped] } else { uprobes::calibrate(&self.kernel)? };
            self.driver_hit_ns.set(traps_ns[0].midpoint(traps_ns[1]).max(1.0));
        }
        Ok(())
    }

    pub fn unfound(&self, choice: Choice) -> Entry {
        let name = self.selection.name(choice);
        Entry {
            choice,
            name,
            file: String::new(),
            line: 0,
            kind: None,
            digest: None,
            notes: Vec::new(),
            is_found: false,
        }
    }

    /// Blocks have the first numbers, and native functions the next.
    pub fn native_number(&self, index: usize) -> u16 {
        (self.selection.blocks.len() + index) as u16
    }

    fn send(&self, news: News) {
        // The listener lives until it is hung up on.
        let _ = self.news.borrow().as_ref().map(|sender| sender.send(news));
    }

    pub fn announce(&self, line: String) {
        self.send(News::Armed(line));
    }

    pub fn say(&self, line: String) {
        self.send(News::Line(line));
    }

    /// Tells the listener that the probes are gone.
    pub fn hang_up(&self) {
        self.news.take();
    }

    /// True if it is news.
    pub fn warn(&self, warning: Warning) -> bool {
        let mut warnings = self.warnings.borrow_mut();
        // Many of one kind must not crowd out another.
        let alike = warnings.iter().filter(|known| discriminant(*known) == discriminant(&warning));
        let is_news = alike.count() < WARNINGS_KEPT && !warnings.contains(&warning);
        warnings.extend(is_news.then_some(warning));
        is_news
    }

    /// Gives the function a number, and says where it is the first time.
    pub fn register(&self, entry: &Entry, place: Option<&Place>) -> Option<(u16, bool)> {
        let (number, is_news) = self.registry.lock().enter(entry.clone(), place)?;
        if is_news {
            self.say_where(entry);
        }
        Some((number, is_news))
    }

    fn say_where(&self, entry: &Entry) {
        if !self.selection.is_glob(entry.choice) {
            let line = if entry.line == 0 { String::new() } else { format!(":{}", entry.line) };
            self.say(format!("perfx: {} is at {}{line}", entry.name, entry.file));
            entry.notes.iter().for_each(|note| self.say(format!("perfx:   {note}")));
        }
    }

    fn note_unplaced(&self, function: u16, name: &str, copy: &LoadedCode) {
        self.has_unfollowed.update(|has| has || copy.may_be_unimportable());
        let has_several_helpers = self.engine == Engine::Hook && self.pythons.get() > 1;
        if has_several_helpers && self.registry.lock().is_placed_elsewhere(function, &copy.code) {
            self.warn(Warning::SeveralMeanings(name.to_owned()));
        }
    }

    pub fn aims(&self, runtime: &Runtime, matches: Matches) -> Vec<Aim> {
        let (mut aims, mut grown) = (Vec::new(), Vec::new());
        for (choice, function) in matches.functions {
            // The name holds a wrapper that hides its function, and that is known by its `def` already.
            if function.basis == Basis::Guess && self.registry.lock().is_defined(&function.name) {
                continue;
            }
            let code = &function.copies[0].code;
            let entry = Entry {
                choice,
                name: function.name,
                file: code.file.clone(),
                line: if let Choice::Block(index) = choice {
                    self.selection.blocks[index].first
                } else {
                    code.line
                },
                kind: Some(code.kind),
                digest: None,
                notes: function.notes,
                is_found: true,
            };
            let place_of = |copy| Place::of(copy).filter(|_| matches!(choice, Choice::Function(_)));
            let Some((number, is_news)) = self.register(&entry, place_of(&function.copies[0]).as_ref())
            else {
                continue;
            };
            let is_corrected = self.registry.lock().note_meaning(number, &entry, function.basis, is_news);
            if is_corrected {
                self.say_where(&entry);
            }
            if is_news || is_corrected {
                let digest = runtime.heap(READS_PER_LOOKUP).digest(code);
                self.registry.lock().entries[usize::from(number)].digest = digest;
            }
            for (index, copy) in function.copies.iter().enumerate() {
                let is_first = is_news && index == 0;
                let add =
                    |place| self.registry.lock().add_place(place, number, is_first, copy.function.is_none());
                if !place_of(copy).is_some_and(add) {
                    self.note_unplaced(number, &entry.name, copy);
                }
            }
            if is_news && self.selection.is_glob(choice) && !grown.contains(&choice) {
                grown.push(choice);
            }
            aims.extend(function.copies.into_iter().map(|copy| Aim { function: number, copy }));
        }
        let mut registry = self.registry.lock();
        registry.matched.extend(matches.matched);
        for choice in grown {
            // A package's count grows with each of its modules, and need not be told each time.
            let (count, mut told) = (registry.matches_of(choice), self.told_counts.borrow_mut());
            if count >= 2 * told.get(&choice).unwrap_or(&0) {
                told.insert(choice, count);
                self.say(format!(
                    "perfx: {} matches {}",
                    self.selection.name(choice),
                    text::count(count as u64, "function")
                ));
            }
        }
        for (choice, miss) in matches.misses {
            registry.note_miss(choice, miss);
        }
        aims
    }
}
