//! The traced process and its descendants, or a cgroup's processes, as they come and go.

mod gathering;
mod status;
mod unenrolled;

use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use perfx_common::process::{Notice, Usage, notice, window};
use perfx_results::error::{Error, Result};
use perfx_results::model::Warning;
use perfx_results::text::count;

use self::gathering::Gathering;
pub use self::status::{Bulletin, Status};
use self::unenrolled::Unenrolled;
use super::coverage::Times;
use super::guard::{self, Guard};
use super::stats::{Summary, Tally};
use super::tracee::{Lineage, Member};
use crate::process::usage::Load;
use crate::process::{Pid, Process};
use crate::sys::clock::monotonic_ns;
use crate::trace::backend::bpf::privileges;
use crate::trace::engines::Engine;
use crate::trace::rig::Rig;

/// Finds whatever the kernel's notices have missed.
const SCAN: Duration = Duration::from_secs(2);
/// A process's figures go with it, so they are read while it lives.
const VITALS: Duration = Duration::from_millis(50);
/// That takes at most one part in this many of perfx's time.
const VITALS_THRIFT: u32 = 100;

pub struct Family<'a> {
    rig: &'a Rig<'a>,
    guard: &'a Guard,
    members: BTreeMap<u64, Member<'a>>,
    unenrolled: Unenrolled,
    /// How the root ended, if it has.
    pub root_exit: Option<ExitStatus>,
    root: Option<u64>,
    gathering: Option<Gathering>,
    /// The first process to have any of the functions, and its executable.
    pub first: Option<(Pid, Option<String>)>,
    tally: Tally,
    started_ns: Option<u64>,
    ended_ns: Option<u64>,
    scanned: Instant,
    was_over_budget: bool,
    next_vitals: Instant,
    load: [Load; 2],
}

impl<'a> Family<'a> {
    pub fn new(rig: &'a Rig<'a>, guard: &'a Guard) -> Self {
        Self {
            rig,
            guard,
            unenrolled: Unenrolled::default(),
            root_exit: None,
            members: BTreeMap::new(),
            root: None,
            gathering: None,
            first: None,
            tally: Tally::default(),
            started_ns: None,
            ended_ns: None,
            scanned: Instant::now(),
            was_over_budget: false,
            next_vitals: Instant::now(),
            load: Default::default(),
        }
    }

    /// The trace ends with this process.
    pub fn set_root(&mut self, process: Process) -> Result<()> {
        let key = if process.has_exited() { own_namespace_key(process.pid) } else { self.key_of(&process)? };
        self.root = Some(key);
        self.rig.has_root.set(true);
        if !self.rig.follows_children {
            self.rig.kernel.scope.change(|scope| scope.only_process = key)?;
        }
        self.adopt(process, key, self.started_ns, None)?;
        self.scan(key, self.started_ns);
        Ok(())
    }

    fn key_of(&self, process: &Process) -> Result<u64> {
        self.rig.kernel.enrol(process).or_else(|error| {
            if process.has_exited() { Ok(own_namespace_key(process.pid)) } else { Err(error) }
        })
    }

    fn adopt(&mut self, process: Process, key: u64, born_ns: Option<u64>, parent: Option<u64>) -> Result<()> {
        let since_ns = self
            .started_ns
            .filter(|_| self.ended_ns.is_none())
            .map(|started_ns| born_ns.unwrap_or(0).max(started_ns));
        if since_ns.is_none() {
            self.rig.kernel.gates.set(key, window::CLOSED)?;
        }
        self.rig.registry.lock().remember_pid(key, process.pid);
        self.unenrolled.remove(process.pid);
        let meter = self.guard.meter(process.pid, key, since_ns.is_some());
        let since = since_ns.map(|since_ns| Times::at(process.pid, since_ns));
        let mut member = Member::new(self.rig, process, key, meter, since);
        member.lineage = if self.root == Some(key) { Lineage::Root } else { Lineage::Other };
        member.parent = parent;
        member.is_bystander = self.ended_ns.is_some() || !self.rig.follows_children && self.root != Some(key);
        if let Some(parent) =
            parent.and_then(|parent| self.members.get(&parent)).filter(|_| since_ns.is_some())
        {
            member.inherit(parent);
        }
        self.members.insert(key, member);
        Ok(())
    }

    /// Adopts the descendants of a member that are not known yet. None is older than `born_ns`.
    fn scan(&mut self, key: u64, born_ns: Option<u64>) {
        if self.gathering.is_some() {
            self.gather(born_ns.map(|born_ns| (key, born_ns)));
            return;
        }
        if !self.rig.follows_children && self.rig.engine != Engine::Hook {
            return;
        }
        let mut parents = vec![key];
        while let Some(parent) = parents.pop() {
            // The pid of one that has exited may be a stranger's by now.
            let living = self.members.get(&parent).filter(|member| !member.process.has_exited());
            let children = living.map(|member| member.process.children()).unwrap_or_default();
            for pid in children {
                let is_known = self
                    .members
                    .values()
                    .any(|member| member.process.pid == pid && !member.process.has_exited());
                let Some(process) = (!is_known).then(|| Process::open(pid).ok()).flatten() else { continue };
                let key = self.key_of(&process);
                // One that has exited by now may be that very member, and not its successor.
                if key.as_ref().is_ok_and(|&key| {
                    self.members.contains_key(&key) && (process.has_exited() || self.root == Some(key))
                }) {
                    continue;
                }
                let key = key.and_then(|key| self.make_way(key).map(|()| key));
                match key.and_then(|key| self.adopt(process, key, born_ns, Some(parent)).map(|()| key)) {
                    Ok(key) => parents.push(key),
                    Err(error) => {
                        self.note_unenrolled(pid, born_ns);
                        _ = self.rig.warn(Warning::NotProbed {
                            pid: pid.into(),
                            cause: error.cause,
                            fix: error.fix,
                        });
                    }
                }
            }
        }
    }

    fn note_unenrolled(&mut self, pid: Pid, born_ns: Option<u64>) {
        if self.rig.follows_children && self.ended_ns.is_none() {
            let since_ns =
                self.started_ns.map_or_else(monotonic_ns, |started_ns| born_ns.unwrap_or(0).max(started_ns));
            self.unenrolled.add(pid, Times::at(pid, since_ns));
        }
    }

    /// Buries the member with this key, if there is one: its pid has been given to a new process.
    fn make_way(&mut self, key: u64) -> Result<()> {
        if self.members.contains_key(&key) {
            self.bury(key)?;
            self.rig.kernel.processes.add(key, Usage::default());
        }
        Ok(())
    }

    fn scan_all(&mut self, born_ns: Option<u64>) {
        if self.gathering.is_some() {
            self.gather(None);
            return;
        }
        for key in self.members.keys().copied().collect::<Vec<_>>() {
            self.scan(key, born_ns);
        }
    }

    pub fn hear(&mut self, notice: &Notice) -> Result<()> {
        let (key, at_ns) = (notice.process, Some(notice.at_ns));
        let is_outlived = |old: &Member| old.adopted_ns < notice.at_ns && old.process.has_exited();
        if notice.kind == notice::BORN
            && self.root != Some(key)
            && self.members.get(&key).is_some_and(is_outlived)
        {
            self.make_way(key)?;
        }
        let is_known = self.members.contains_key(&key);
        match notice.kind {
            notice::FORKED => self.scan(key, at_ns),
            notice::BORN if !is_known => self.adopt_by_key(key, at_ns, Some(notice.words[0]))?,
            notice::EXECUTED | notice::QUESTION if !is_known => self.adopt_by_key(key, at_ns, None)?,
            notice::EXECUTED => self.replace(key, notice.at_ns)?,
            _ => {}
        }
        if notice.kind == notice::QUESTION
            && let Some(member) = self.members.get_mut(&key)
        {
            member.note_absence(notice.words[0], notice.at_ns)?;
            member.hear(notice.words);
            // The others first: this one may be about to send them a copy of what it has just defined.
            self.members.values_mut().filter(|other| other.key != key).for_each(Member::catch_up);
            self.members.get_mut(&key).into_iter().for_each(Member::catch_up);
        }
        Ok(())
    }

    fn adopt_by_key(&mut self, key: u64, born_ns: Option<u64>, parent: Option<u64>) -> Result<()> {
        let pid = Pid::from_raw(key as u32);
        if key != own_namespace_key(pid) {
            self.scan_all(born_ns);
        }
        // It may have left already, and been counted.
        if self.members.contains_key(&key)
            || self.rig.kernel.processes.get(key).is_none()
            || key == self.rig.kernel.own
        {
            return Ok(());
        }
        let opened = (key == own_namespace_key(pid)).then(|| Process::open(pid).ok()).flatten();
        self.adopt(opened.unwrap_or(Process::gone(pid)), key, born_ns, parent)
    }

    /// The process has executed another program.
    fn replace(&mut self, key: u64, at_ns: u64) -> Result<()> {
        let is_running = self.started_ns.is_some() && self.ended_ns.is_none();
        let Some(old) = self.members.get_mut(&key) else { return Ok(()) };
        let executed = old.clocks_at(at_ns);
        if self.ended_ns.is_none() {
            if old.may_have_gone_unseen(self.started_ns, Some(at_ns)) {
                self.tally.missed_processes += 1;
                self.tally.unseen.unprobed += old.time_in_doubt(at_ns);
            }
            old.settle(&mut self.tally, Some(at_ns))?;
        }
        *old = old.successor(executed, is_running)?;
        Ok(())
    }

    /// Makes the first look at the processes that exist.
    pub fn prepare(&mut self) {
        self.members.values_mut().for_each(Member::look);
        let working: Vec<Pid> = self.with_functions().map(|member| member.process.pid).collect();
        for member in self.members.values_mut().filter(|member| !member.has_functions()) {
            let is_master = member.process.children().iter().any(|child| working.contains(child));
            member.is_caretaker |= is_master;
            if is_master && self.rig.engine == Engine::Hook && self.rig.follows_children {
                member.prepare_for_forks();
            }
        }
    }

    fn with_functions(&self) -> impl Iterator<Item = &Member<'a>> {
        self.members.values().filter(|member| member.has_functions())
    }

    pub fn is_busy(&self) -> bool {
        self.members.values().any(Member::is_busy)
    }

    /// What keeps the trace from starting as it was asked for.
    pub fn obstacle(&self) -> Option<Error> {
        self.with_functions().find_map(|member| member.failure.clone())
    }

    pub fn start(&mut self) -> Result<()> {
        self.load[0] = Load::now();
        self.started_ns = Some(monotonic_ns());
        self.members.values_mut().try_for_each(Member::arm)?;
        self.read_vitals();
        Ok(())
    }

    fn read_vitals(&mut self) {
        let started = Instant::now();
        if self.members.values_mut().fold(false, |any, member| member.read_vitals() | any) {
            self.next_vitals = Instant::now() + VITALS.max(started.elapsed() * VITALS_THRIFT);
        }
    }

    /// Such as "2 functions in process 7 and 4 of its descendants (Python 3.12.1)".
    pub fn describe(&self) -> String {
        let root = self.root.and_then(|root| self.members.get(&root));
        let workers = self.with_functions().filter(|member| Some(member.key) != self.root).count();
        let runtime = self.with_functions().find_map(Member::runtime);
        let root = root.map_or_else(String::new, |root| root.process.pid.to_string());
        let place = match (&self.gathering, workers) {
            (Some(gathering), 0) => {
                return format!("{}, where no process has the functions yet,", gathering.group);
            }
            (Some(gathering), 1) => format!("1 process of {}", gathering.group),
            (Some(gathering), _) => format!("{workers} processes of {}", gathering.group),
            (None, 0) => format!("process {root}"),
            (None, _) => format!("process {root} and {workers} of its descendants"),
        };
        format!(
            "{} in {place}{}",
            count(self.rig.registry.lock().entries.len() as u64, "function"),
            runtime.map_or_else(String::new, |runtime| format!(" (Python {})", runtime.version))
        )
    }

    /// How soon [`Self::tick`] should run again.
    pub fn patience(&self) -> Duration {
        if self.is_busy() { Duration::from_millis(1) } else { guard::TICK }
    }

    /// The processes that have exited. Their last notices must be heard before they are buried.
    pub fn dead(&self) -> Vec<u64> {
        self.members.values().filter(|member| member.process.has_exited()).map(|member| member.key).collect()
    }

    pub fn bury(&mut self, key: u64) -> Result<()> {
        if let Some(mut member) = self.members.remove(&key).filter(|_| self.ended_ns.is_none()) {
            self.first = self.first.take().or(member.has_functions().then_some((member.process.pid, None)));
            let exit = member.note_exit();
            if self.root == Some(key) {
                self.root_exit = exit;
            } else if let Some(exit) = exit.filter(|&exit| member.has_functions() && is_crash(exit)) {
                self.rig.warn(Warning::Died { pid: member.process.pid.into(), exit: Some(exit) });
            }
            if member.may_have_gone_unseen(self.started_ns, None) {
                self.tally.missed_processes += 1;
                self.tally.unseen.unprobed += member.time_in_doubt(monotonic_ns());
            }
            member.settle(&mut self.tally, Some(monotonic_ns()))?;
        }
        self.rig.kernel.processes.remove(key);
        self.rig.kernel.gates.remove(key);
        self.rig.kernel.landmarks.remove(key);
        Ok(())
    }

    /// A cgroup is there to be traced even while it is empty.
    pub fn has_target(&self) -> bool {
        self.gathering.is_some() || self.root.is_some_and(|root| self.members.contains_key(&root))
    }

    pub fn tick(&mut self) {
        if privileges::check_open_files().is_err() {
            self.rig.warn(Warning::FewOpenFiles);
        }
        if self.scanned.elapsed() >= SCAN {
            self.rig.supplies.prune();
            self.sweep_strangers();
            self.unenrolled.refresh();
            let since_ns = monotonic_ns() - self.scanned.elapsed().as_nanos() as u64;
            self.scanned = Instant::now();
            self.scan_all(Some(since_ns));
        }
        self.gather_if_due();
        let is_running = self.started_ns.is_some() && self.ended_ns.is_none();
        if is_running && Instant::now() >= self.next_vitals {
            self.read_vitals();
        }
        if is_running {
            self.follow_guard();
        }
        for member in self.members.values_mut() {
            member.tick();
            if self.first.is_none() && member.has_functions() {
                self.first = Some((member.process.pid, member.process.executable()));
            }
        }
        self.note_masters();
    }

    /// A master leaves the functions to the workers that it forks.
    fn note_masters(&mut self) {
        let workers = self.with_functions().filter(|member| member.lineage == Lineage::Fork);
        for master in workers.filter_map(|worker| worker.parent).collect::<Vec<_>>() {
            self.members.entry(master).and_modify(|master| master.is_caretaker |= !master.has_functions());
        }
    }

    /// The budget may not last for all, so those that have been disarmed for longest are armed first.
    fn follow_guard(&mut self) {
        self.guard.set_driver_hit_ns(self.rig.driver_hit_ns.get());
        let mut members: Vec<&mut Member> = self.members.values_mut().collect();
        members.sort_by_key(|member| member.closed_ns());
        for member in members {
            if let Err(error) = member.follow_guard() {
                member.fail(error);
            }
            if member.books().0.guard_gaps > 0 && !std::mem::replace(&mut self.was_over_budget, true) {
                self.rig.say(
                    "perfx: the probes cost more than --max-overhead allows, so they are armed only part of the time"
                        .to_owned(),
                );
            }
        }
    }

    pub fn step_away(&mut self) -> Result<()> {
        self.members.values_mut().try_for_each(Member::step_away)
    }

    /// Closes the books, and begins to take the probes out. Ticks go on with that.
    pub fn finish(&mut self) -> Result<()> {
        let orphans: Vec<String> =
            self.with_functions().map(|member| member.process.pid.to_string()).collect();
        if !self.has_target() && !orphans.is_empty() {
            self.rig.warn(Warning::LeftRunning(orphans));
        }
        if let unused @ [_, ..] = &self.rig.selection.unused_excludes()[..] {
            self.rig.warn(Warning::UnusedExcludes(unused.to_vec()));
        }
        let settled = self.members.values_mut().try_for_each(|member| member.settle(&mut self.tally, None));
        for member in self.members.values() {
            if let Some(Error { cause, fix, .. }) = member.unsupported().cloned() {
                self.rig.warn(Warning::NotProbed { pid: member.process.pid.into(), cause, fix });
                self.tally.unseen.unprobed += member.time_in_doubt(monotonic_ns());
            }
        }
        self.unenrolled.refresh();
        self.tally.unseen.unprobed += self.unenrolled.life();
        self.ended_ns = Some(monotonic_ns());
        self.load[1] = Load::now();
        self.members.values_mut().for_each(Member::detach);
        settled
    }

    pub fn into_summary(self) -> Result<Summary> {
        let Self { rig, members, tally, started_ns, ended_ns, load, .. } = self;
        drop(members);
        let started_ns = started_ns.unwrap_or(0);
        Ok(Summary {
            started_ns,
            duration_ns: ended_ns.unwrap_or(0).saturating_sub(started_ns),
            unhandled_hits: rig.watchpoint_hits.get().saturating_sub(tally.cost.watchpoint_hits),
            tally,
            prices: rig.prices,
            load,
            lost: rig.kernel.lost.get()?,
            paths: rig.kernel.paths.entries(|_| true).into_iter().collect(),
            warnings: rig.warnings.take(),
        })
    }
}

/// A pool ends its workers with other signals as a matter of course.
fn is_crash(exit: ExitStatus) -> bool {
    let crashes =
        [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT, libc::SIGSYS, libc::SIGTRAP];
    exit.signal().is_some_and(|signal| crashes.contains(&signal))
}

fn own_namespace_key(pid: Pid) -> u64 {
    perfx_common::process::key(0, pid.raw().cast_unsigned())
}
