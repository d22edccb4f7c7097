//! Reduces each stack to its *site*, which is the line that a user would look at, and numbers the sites.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use perfx_common::telemetry::stack::{MAX_FRAMES, StackFrame};
use perfx_results::model::breakdown::{Place, Site};

use super::code_cache::{CodeCache, CodeInfo, Interpreter, Origin};
use super::compile_functions;
use super::stack_tree::{StackId, StackTree};
use super::wait_functions::{self, Awaited};
use crate::trace::registry::Registry;

const MAX_CACHED_STACKS: usize = 16_384;
/// Once the sites take this much memory, time at a new site is kept without its line.
const MAX_SITE_BYTES: usize = 4 << 20;

/// The number of a site. The default value means that the line is not known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SiteId(u32);

/// Everything that the pipeline needs to know of one stack.
#[derive(Clone, Copy, Default)]
pub struct ResolvedStack {
    pub id: StackId,
    pub site: SiteId,
    /// What the thread waits for, if it is inside a library function that waits for workers.
    pub awaited: Option<Awaited>,
    /// Whether the stack is complete and yet has no frame in the file of a traced function.
    pub is_outside_traced_code: bool,
    /// The framework whose compiler is on the stack.
    pub compiler: Option<&'static str>,
}

/// One frame of a stack whose site is being chosen.
struct Candidate {
    /// The origin of the code, except that a traced function's file counts as the application's.
    origin: Origin,
    code: Arc<CodeInfo>,
    place: Place,
}

pub struct Symbolizer {
    pub stacks: StackTree,
    code: CodeCache,
    /// The files of the traced functions. They count as the user's code, wherever they are installed.
    traced_files: HashSet<String>,
    /// The sites in the order of their ids, which start at 1.
    sites: Vec<Site>,
    site_ids: HashMap<Site, SiteId>,
    site_bytes: usize,
    /// The stacks that have been resolved, by a hash of the interpreter and the frames.
    cache: HashMap<u64, ResolvedStack>,
    hasher: RandomState,
}

impl Symbolizer {
    pub fn new(registry: Registry) -> Self {
        Self {
            stacks: StackTree::default(),
            code: CodeCache::new(registry),
            traced_files: HashSet::new(),
            sites: Vec::new(),
            site_ids: HashMap::new(),
            site_bytes: 0,
            cache: HashMap::new(),
            hasher: RandomState::new(),
        }
    }

    pub fn add_traced_file(&mut self, file: &str) {
        if !self.traced_files.contains(file) {
            self.traced_files.insert(file.to_owned());
            self.cache.clear();
        }
    }

    pub fn site(&self, id: SiteId) -> Option<&Site> {
        self.sites.get(id.0.checked_sub(1)? as usize)
    }

    /// Resolves a stack, whose innermost frame is first.
    pub fn resolve(&mut self, interpreter: Interpreter, frames: &[StackFrame]) -> ResolvedStack {
        let hash = self.hasher.hash_one((interpreter, bytemuck::cast_slice::<_, u8>(frames)));
        if let Some(resolved) = self.cache.get(&hash) {
            return *resolved;
        }
        let evictions = self.code.evictions();
        let resolved = self.resolve_uncached(interpreter, frames);
        if self.cache.len() >= MAX_CACHED_STACKS || self.code.evictions() != evictions {
            self.cache.clear();
        }
        self.cache.insert(hash, resolved);
        resolved
    }

    fn resolve_uncached(&mut self, interpreter: Interpreter, frames: &[StackFrame]) -> ResolvedStack {
        let places: Vec<Option<Place>> =
            frames.iter().map(|frame| self.code.get(interpreter, frame)?.place_of(frame)).collect();
        // Under a compiler, the site is the line that started the compilation. The frames further in may be
        // the user's code too, but the compiler runs them only to capture their graph.
        let (compiler_depth, compiler) = compile_functions::find(&places).unzip();
        let candidates = self.candidates(interpreter, &frames[compiler_depth.unwrap_or(0)..]);
        let is_outside_traced_code = frames.len() < MAX_FRAMES
            && places.iter().any(Option::is_some)
            && !places.iter().flatten().any(|place| self.traced_files.contains(&*place.file));
        ResolvedStack {
            id: self.stacks.intern(places.into_iter().rev().flatten()),
            site: choose_site(&candidates).map(|site| self.intern(site)).unwrap_or_default(),
            awaited: find_awaited(&candidates),
            is_outside_traced_code,
            compiler,
        }
    }

    /// Returns the frames from the innermost up to the first function of the application.
    fn candidates(&mut self, interpreter: Interpreter, frames: &[StackFrame]) -> Vec<Candidate> {
        let mut candidates: Vec<Candidate> = Vec::new();
        for frame in frames {
            let Some(code) = self.code.get(interpreter, frame) else { continue };
            let Some(mut place) = code.place_of(frame) else { continue };
            let is_traced = self.traced_files.contains(&*code.place.file);
            let origin = if is_traced { Origin::Application } else { code.origin };
            // A comprehension is folded into the function that holds it, which takes over its line.
            if let Some(inner) =
                candidates.pop_if(|inner| inner.code.is_comprehension() && code.contains(&inner.place))
            {
                place.line = inner.place.line;
            }
            let is_last = origin == Origin::Application && !code.is_comprehension();
            candidates.push(Candidate { origin, code, place });
            if is_last {
                break;
            }
        }
        candidates
    }

    fn intern(&mut self, site: Site) -> SiteId {
        if let Some(id) = self.site_ids.get(&site) {
            return *id;
        }
        let name_bytes = |place: &Place| place.function.len() + place.file.len();
        let size =
            2 * size_of::<Site>() + name_bytes(&site.place) + site.inside.as_ref().map_or(0, name_bytes);
        if self.site_bytes + size > MAX_SITE_BYTES {
            return SiteId::default();
        }
        self.site_bytes += size;
        self.sites.push(site.clone());
        let id = SiteId(self.sites.len() as u32);
        self.site_ids.insert(site, id);
        id
    }
}

/// Chooses the innermost frame of the application, or else of a package, or else the innermost of all.
fn choose_site(candidates: &[Candidate]) -> Option<Site> {
    let place = &candidates.iter().min_by_key(|candidate| candidate.origin)?.place;
    let innermost = &candidates[0].place;
    Some(Site { place: place.clone(), inside: (innermost != place).then(|| innermost.clone()) })
}

/// Finds what the thread waits for. A package may wait through the standard library, so the search covers the
/// innermost frames that are in the standard library, and their caller. The outermost match is taken, since
/// it says most about why the thread waits.
fn find_awaited(candidates: &[Candidate]) -> Option<Awaited> {
    let library_frames =
        candidates.iter().take_while(|candidate| candidate.code.origin == Origin::StandardLibrary).count();
    let searched = candidates.iter().take(library_frames + 1);
    searched.rev().find_map(|candidate| wait_functions::awaited_at(&candidate.place))
}
