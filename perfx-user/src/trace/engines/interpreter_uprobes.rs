//! The usdt and uprobe engines: uprobes in the interpreter, which every Python call then hits.

use std::collections::HashSet;
use std::rc::Rc;

use perfx_common::frames::{Interpreter, Traced, key_of_copies, kind};
use perfx_common::native::ENTRY;
use perfx_results::error::{Error, Result};
use perfx_results::model::Warning;

use super::{Aim, Engine, Probes};
use crate::arch::x86_64::exits::Exits;
use crate::cpython::{Code, Kind, READS_PER_LOOKUP, Runtime};
use crate::elf::library::Library;
use crate::process::Process;
use crate::trace::backend::bpf::uprobes::{Point, Uprobes};
use crate::trace::probes::native;
use crate::trace::rig::Rig;

/// The interpreter's file, and where the engine's uprobes go in it.
pub fn points(engine: Engine, process: &Process, runtime: &Runtime) -> Result<(Library, Vec<Point>)> {
    let version = runtime.version;
    let refuse = |why: &str| {
        let fix = if engine == Engine::Usdt {
            "run a 3.9 or 3.10 built --with-dtrace"
        } else {
            "run Python 3.9 or 3.10"
        };
        Error::refusal(format!("the {} engine cannot trace this Python {version}: {why}", engine.name()), fix)
    };
    if engine == Engine::Uprobe && version.minor > 10 {
        return Err(refuse("from 3.11 most calls do not enter the evaluation loop"));
    }
    let mapping =
        process.mappings()?.into_iter().find(|mapping| mapping.range.contains(&runtime.evaluation_loop));
    let opened =
        mapping.and_then(|mapping| Some((Library::read(process.open_mapped(&mapping).ok()?)?, mapping)));
    let (library, mapping) = opened.ok_or_else(|| refuse("its file cannot be read without CAP_SYS_ADMIN"))?;

    let points = if engine == Engine::Usdt {
        let point = |marker: crate::elf::library::Marker| {
            let cookie = [("function__entry", ENTRY), ("function__return", 0)]
                .into_iter()
                .find(|(name, _)| *name == marker.name)?
                .1;
            Some(Point { offset: marker.offset, semaphore: marker.semaphore, cookie })
        };
        let points: Vec<Point> = library.markers("python").into_iter().filter_map(point).collect();
        if ![ENTRY, 0].iter().all(|&cookie| points.iter().any(|point| point.cookie == cookie)) {
            return Err(refuse("it has no function__entry and function__return probes"));
        }
        if version.minor > 10 {
            return Err(refuse(
                "it lists the probes, but from 3.11 they are dead for calls between Python functions",
            ));
        }
        points
    } else {
        let entry = library.address_of(runtime.evaluation_loop - mapping.range.start + mapping.file_offset);
        let function = entry.and_then(|entry| library.bounds(entry).filter(|bounds| bounds.start == entry));
        // Its jumps through pointers are the dispatch of opcodes.
        let exits = function.and_then(|function| Some((function.start, Exits::of(&library, function)?)));
        let exits = exits.filter(|(_, exits)| !exits.jumps_away && !exits.returns.is_empty());
        let points = exits.and_then(|(entry, exits)| native::points(&library, entry, &exits, 0));
        points.ok_or_else(|| refuse("the exits of its evaluation loop cannot be found"))?
    };
    Ok((library, points))
}

pub struct Frames<'a> {
    rig: &'a Rig<'a>,
    process: Process,
    key: u64,
    runtime: Rc<Runtime>,
    aims: Vec<Aim>,
    points: Option<(Library, Vec<Point>)>,
    uprobes: Uprobes,
    is_armed: bool,
}

impl<'a> Frames<'a> {
    pub fn new(rig: &'a Rig<'a>, process: Process, key: u64, runtime: Rc<Runtime>) -> Self {
        Self {
            rig,
            process,
            key,
            runtime,
            aims: Vec::new(),
            points: None,
            uprobes: Uprobes::guarded(rig.kernel.probes.of(key)),
            is_armed: false,
        }
    }

    fn open(&mut self) -> Result<()> {
        let Some((library, points)) = &self.points else { return Ok(()) };
        let program = self.rig.kernel.uprobe_program(if self.rig.engine == Engine::Usdt {
            "usdt"
        } else {
            "evaluation_loop"
        })?;
        self.uprobes.add(&library.file, points, Some(self.process.pid), &program)
    }

    fn forget(&self, aims: &[Aim]) {
        for aim in aims {
            self.keys(&aim.copy.code).for_each(|key| self.rig.kernel.codes.remove(key));
        }
    }

    fn bytes_object(&self, code: &Code) -> u64 {
        code.bytecode.start.wrapping_sub(self.runtime.layout.object.bytes_data.into())
    }

    fn keys(&self, code: &Code) -> impl Iterator<Item = [u64; 2]> {
        let copies =
            (code.kind == Kind::Generator).then(|| key_of_copies(self.bytes_object(code), code.line));
        copies.into_iter().chain([code.address]).map(|key| [self.key, key])
    }
}

impl Probes for Frames<'_> {
    fn covered(&mut self) -> Option<HashSet<(u64, u16)>> {
        let heap = self.runtime.heap(READS_PER_LOOKUP);
        Some(self.aims.iter().filter(|aim| aim.copy.is_loaded(&heap)).map(Aim::pair).collect())
    }

    fn aim(&mut self, aims: &[Aim]) -> Result<()> {
        let (kernel, layout) = (&self.rig.kernel, &self.runtime.layout);
        let kept: HashSet<(u64, u16)> = aims.iter().map(Aim::pair).collect();
        let mut dropped = std::mem::replace(&mut self.aims, aims.to_vec());
        dropped.retain(|old| !kept.contains(&old.pair()));
        self.forget(&dropped);
        for Aim { function, copy } in aims {
            let code = &copy.code;
            let kind = match code.kind {
                Kind::Generator => kind::YIELDS,
                Kind::Coroutine => kind::AWAITS,
                Kind::AsyncGenerator => kind::YIELDS | kind::AWAITS,
                Kind::Function | Kind::ClassBody => 0,
            };
            let traced = Traced {
                bytes_object: self.bytes_object(code),
                bytecode: code.bytecode.start,
                line: code.line,
                function: *function,
                kind,
            };
            self.keys(code).try_for_each(|key| kernel.codes.set(key, traced))?;
        }
        let Some(first) = aims.first().filter(|_| self.points.is_none()) else { return Ok(()) };
        let (gil_holder, generator_exit) = (first.copy.gil_holder, self.runtime.generator_exit);
        kernel
            .interpreters
            .set(self.key, Interpreter { gil_holder, generator_exit, offsets: layout.offsets() })?;
        self.points = Some(points(self.rig.engine, &self.process, &self.runtime)?);
        self.rig.warn(Warning::EveryCallPays(self.rig.engine.name()));
        if crate::cpython::resolve::is_imported(&self.runtime, "greenlet") {
            self.rig.warn(Warning::Greenlets);
        }
        if self.is_armed { self.open() } else { Ok(()) }
    }

    fn switch(&mut self, window: Option<u32>) -> Result<()> {
        self.is_armed = window.is_some();
        // A uprobe that is only disabled still traps.
        self.uprobes.clear();
        if self.is_armed { self.open() } else { Ok(()) }
    }
}

impl Drop for Frames<'_> {
    fn drop(&mut self) {
        self.forget(&self.aims);
        self.rig.kernel.interpreters.remove(self.key);
    }
}
