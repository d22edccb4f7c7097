//! Brings each stack down to the line that a user would look at, and numbers those.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use perfx_common::telemetry::stack::{Frame, MAX_FRAMES};
use perfx_results::model::breakdown::{Place, Site};

use super::compilers;
use super::sources::{Origin, Routine, Sources};
use super::stacks::{StackId, StackTree};
use super::workers::{self, Awaited};
use crate::trace::registry::Registry;

const MAX_STACKS: usize = 16_384;
const MAX_BYTES: usize = 4 << 20;

/// The default is no line at all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SiteId(u32);

#[derive(Clone, Copy, Default)]
pub struct Spot {
    pub site: SiteId,
    pub awaited: Option<Awaited>,
    /// The stack is whole, and has no frame in a traced function's file.
    pub is_outside_traced_code: bool,
    pub stack: StackId,
    /// The framework that is compiling.
    pub compiler: Option<&'static str>,
}

pub struct Sites {
    pub stacks: StackTree,
    sources: Sources,
    /// A traced function's file is the user's, wherever it is installed.
    traced_files: HashSet<String>,
    list: Vec<Site>,
    ids: HashMap<Site, SiteId>,
    bytes: usize,
    /// By a hash of the process and the frames.
    spots: HashMap<u64, Spot>,
    hasher: RandomState,
}

impl Sites {
    pub fn new(registry: Registry) -> Self {
        Self {
            stacks: StackTree::default(),
            sources: Sources::new(registry),
            traced_files: HashSet::new(),
            list: Vec::new(),
            ids: HashMap::new(),
            bytes: 0,
            spots: HashMap::new(),
            hasher: RandomState::new(),
        }
    }

    pub fn add_traced_file(&mut self, file: &str) {
        if !self.traced_files.contains(file) {
            self.traced_files.insert(file.to_owned());
            self.spots.clear();
        }
    }

    pub fn get(&self, id: SiteId) -> Option<&Site> {
        self.list.get(id.0.checked_sub(1)? as usize)
    }

    pub fn spot(&mut self, process: (u64, u32), frames: &[Frame]) -> Spot {
        let hash = self.hasher.hash_one((process, bytemuck::cast_slice::<_, u8>(frames)));
        if let Some(spot) = self.spots.get(&hash) {
            return *spot;
        }
        let era = self.sources.era();
        let places: Vec<Option<Place>> =
            frames.iter().map(|frame| self.sources.routine(process, frame)?.place_of(frame)).collect();
        // The line to look at is the one that set the compiler going, and none that it is reading.
        let (depth, compiler) = compilers::find(&places).unzip();
        let spot = self.read(process, &frames[depth.unwrap_or(0)..]).unwrap_or_default();
        let is_outside_traced_code = frames.len() < MAX_FRAMES
            && places.iter().any(Option::is_some)
            && !places.iter().flatten().any(|place| self.traced_files.contains(&*place.file));
        let stack = self.stacks.number(places.into_iter().rev().flatten());
        let spot = Spot { is_outside_traced_code, stack, compiler, ..spot };
        if self.spots.len() >= MAX_STACKS || self.sources.era() != era {
            self.spots.clear();
        }
        self.spots.insert(hash, spot);
        spot
    }

    fn read(&mut self, process: (u64, u32), frames: &[Frame]) -> Option<Spot> {
        let mut stack: Vec<(Origin, Arc<Routine>, Place)> = Vec::new();
        for frame in frames {
            let Some(routine) = self.sources.routine(process, frame) else { continue };
            let origin = if self.traced_files.contains(&*routine.place.file) {
                Origin::Application
            } else {
                routine.origin
            };
            let Some(mut place) = routine.place_of(frame) else { continue };
            if let Some((.., inner)) = stack.pop_if(|(_, inner, at)| inner.is_implicit() && routine.holds(at))
            {
                place.line = inner.line;
            }
            let is_last = origin == Origin::Application && !routine.is_implicit();
            stack.push((origin, routine, place));
            if is_last {
                break;
            }
        }
        let (_, _, place) = stack.iter().min_by_key(|(origin, ..)| *origin)?;
        // A package may wait through the standard library. The outermost such function knows best for what.
        let in_library =
            stack.iter().take_while(|(_, routine, _)| routine.origin == Origin::StandardLibrary).count();
        let awaited =
            stack.iter().take(in_library + 1).rev().find_map(|(.., place)| workers::awaited_at(place));
        let site =
            Site { place: place.clone(), inside: Some(stack[0].2.clone()).filter(|inside| inside != place) };
        Some(Spot { site: self.number(site), awaited, ..Spot::default() })
    }

    fn number(&mut self, site: Site) -> SiteId {
        if let Some(id) = self.ids.get(&site) {
            return *id;
        }
        let names = std::iter::once(&site.place)
            .chain(&site.inside)
            .map(|place| place.function.len() + place.file.len());
        let bytes = self.bytes + 2 * size_of::<Site>() + names.sum::<usize>();
        if bytes > MAX_BYTES {
            return SiteId::default();
        }
        self.bytes = bytes;
        self.list.push(site.clone());
        *self.ids.entry(site).or_insert(SiteId(self.list.len() as u32))
    }
}
