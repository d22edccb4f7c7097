//! Resolves stacks to their sites, and numbers the sites.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use indexmap::IndexSet;
use perfx_common::telemetry::stack::{MAX_FRAMES, StackFrame};
use perfx_results::model::breakdown::{Place, Site};
use perfx_results::model::origin::package_of;

use super::blockers::{BlockerId, Blockers};
use super::code_cache::{CodeCache, CodeInfo, Interpreter, Origin};
use super::compile_functions;
use super::sites::{self, Frame};
use super::stack_tree::{StackId, StackTree};
use super::wait_functions::Awaited;
use crate::cpython::live::LiveFrame;
use crate::cpython::selection::SelectorId;
use crate::trace::ids::ProcessKey;
use crate::trace::registry::{FunctionEntry, Registry};

const MAX_CACHED_STACKS: usize = 16_384;
/// Once the sites take this much memory, time at a new site is kept without its line.
const MAX_SITE_BYTES: usize = 4 << 20;
/// Once they take this much, a new site is kept without its callers.
const MAX_BYTES_WITH_CALLERS: usize = 2 << 20;
const MAX_VIEWS: usize = 1_024;
const MAX_OWN_PACKAGES: usize = 16;

/// The number of a site. The default value means that the line is not known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SiteId(u32);

/// The number of a view, or of a task's function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ViewId(u16);

/// Everything that the pipeline needs to know of one stack.
#[derive(Clone, Copy, Default)]
pub struct ResolvedStack {
    pub id: StackId,
    pub site: SiteId,
    pub view: Option<ViewId>,
    /// What the thread waits for, if it is inside a library function that waits for workers.
    pub awaited: Option<Awaited>,
    /// Whether the stack is complete and yet has no frame in the file of a traced function.
    pub is_outside_traced_code: bool,
    /// The framework whose compiler is on the stack.
    pub compiler: Option<&'static str>,
}

pub struct Symbolizer {
    pub stacks: StackTree,
    pub blockers: Blockers,
    code: CodeCache,
    /// The files of the traced functions, each with whether it counts as the user's code wherever it is installed.
    /// That of an entry point or of a launched script does not.
    traced_files: HashMap<String, bool>,
    has_entry_point: bool,
    /// The installed packages that count as the user's code, because the application itself is installed.
    own_packages: HashSet<String>,
    has_uninstalled_view: bool,
    /// The sites in the order of their ids, which start at 1.
    sites: IndexSet<Site>,
    site_bytes: usize,
    views: IndexSet<String>,
    /// The stacks that have been resolved, by a hash of the interpreter and the frames.
    cache: HashMap<u64, ResolvedStack>,
    hasher: RandomState,
}

impl Symbolizer {
    pub fn new(registry: Registry) -> Self {
        Self {
            stacks: StackTree::default(),
            blockers: Blockers::new(registry.clone()),
            code: CodeCache::new(registry),
            traced_files: HashMap::new(),
            has_entry_point: false,
            own_packages: HashSet::new(),
            has_uninstalled_view: false,
            sites: IndexSet::new(),
            site_bytes: 0,
            views: IndexSet::new(),
            cache: HashMap::new(),
            hasher: RandomState::new(),
        }
    }

    pub fn add_traced_function(&mut self, entry: &FunctionEntry) {
        self.has_entry_point |= entry.entry_point.is_some();
        let is_own = entry.entry_point.is_none() && entry.selector_id != SelectorId::Script;
        if !self.traced_files.contains_key(&entry.file) {
            self.traced_files.insert(entry.file.clone(), is_own);
            self.cache.clear();
        }
    }

    pub fn site(&self, id: SiteId) -> Option<&Site> {
        self.sites.get_index(id.0.checked_sub(1)? as usize)
    }

    /// Numbers a thread that holds something at this site.
    pub fn holder(
        &mut self,
        process: ProcessKey,
        thread: u32,
        site: SiteId,
        is_background: bool,
    ) -> BlockerId {
        let site = site.0.checked_sub(1).and_then(|index| self.sites.get_index(index as usize));
        site.map(|site| self.blockers.thread(process, thread, site, is_background)).unwrap_or_default()
    }

    pub fn view(&self, id: ViewId) -> &str {
        &self.views[usize::from(id.0)]
    }

    pub fn code(&mut self, interpreter: Interpreter, frame: &StackFrame) -> Option<Arc<CodeInfo>> {
        self.code.get(interpreter, frame)
    }

    /// Returns whether the code in this file counts as the user's own.
    pub fn is_own_package(&self, file: &str) -> bool {
        !self.own_packages.is_empty()
            && package_of(file).is_some_and(|package| self.own_packages.contains(package))
    }

    /// Resolves a stack that a kernel program has walked, whose innermost frame is first.
    pub fn resolve(&mut self, interpreter: Interpreter, frames: &[StackFrame]) -> ResolvedStack {
        self.resolve_walked(interpreter, frames, true)
    }

    /// Does what [`Self::resolve`] does for a stack that has no time of its own, and so takes no room in the flame graph.
    pub fn resolve_without_id(&mut self, interpreter: Interpreter, frames: &[StackFrame]) -> ResolvedStack {
        self.resolve_walked(interpreter, frames, false)
    }

    fn resolve_walked(
        &mut self,
        interpreter: Interpreter,
        frames: &[StackFrame],
        needs_id: bool,
    ) -> ResolvedStack {
        let hash = self.hasher.hash_one((interpreter, needs_id, bytemuck::cast_slice::<_, u8>(frames)));
        if let Some(resolved) = self.cache.get(&hash) {
            return *resolved;
        }
        let evictions = self.code.evictions();
        let own_packages = self.own_packages.len();
        let known: Vec<Frame> =
            frames.iter().filter_map(|frame| self.frame(interpreter, frame, None)).collect();
        let is_outside_traced_code = frames.len() < MAX_FRAMES
            && !known.is_empty()
            && !known.iter().any(|frame| self.traced_files.contains_key(&*frame.place.file));
        let resolved = ResolvedStack { is_outside_traced_code, ..self.resolve_frames(known, needs_id) };
        let is_stale = self.code.evictions() != evictions || self.own_packages.len() != own_packages;
        if self.cache.len() >= MAX_CACHED_STACKS || is_stale {
            self.cache.clear();
        }
        self.cache.insert(hash, resolved);
        resolved
    }

    /// Resolves a stack that perfx has read itself. It gets an id only if it `is_for_flame_graph`.
    pub fn resolve_live(
        &mut self,
        interpreter: Interpreter,
        frames: &[LiveFrame],
        is_for_flame_graph: bool,
    ) -> ResolvedStack {
        let known = self.live_frames(interpreter, frames);
        self.resolve_frames(known, is_for_flame_graph)
    }

    /// Returns the lines of a stack that perfx has read itself, the innermost first.
    pub fn places(&mut self, interpreter: Interpreter, frames: &[LiveFrame]) -> Vec<Place> {
        self.live_frames(interpreter, frames).into_iter().map(|frame| frame.place).collect()
    }

    fn live_frames(&mut self, interpreter: Interpreter, frames: &[LiveFrame]) -> Vec<Frame> {
        let innermost = frames.iter().take(MAX_FRAMES);
        innermost.filter_map(|live| self.frame(interpreter, &live.frame, live.template.as_ref())).collect()
    }

    /// `template` is the line of a template that the frame renders, if that is known.
    fn frame(
        &mut self,
        interpreter: Interpreter,
        frame: &StackFrame,
        template: Option<&Place>,
    ) -> Option<Frame> {
        let code = self.code.get(interpreter, frame)?;
        let place = template.cloned().or_else(|| code.place_of(frame))?;
        let is_own = template.is_some() && Origin::of(&place.file) == Origin::Application
            || self.traced_files.get(&*place.file) == Some(&true);
        Some(Frame {
            origin: if is_own { Origin::Application } else { code.origin },
            is_in_own_package: self.is_own_package(&place.file),
            code,
            place,
        })
    }

    fn resolve_frames(&mut self, frames: Vec<Frame>, needs_id: bool) -> ResolvedStack {
        let places: Vec<Place> = frames.iter().map(|frame| frame.place.clone()).collect();
        // Under a compiler, the site is the line that started the compilation. The frames further in may be
        // the user's code too, but the compiler runs them only to capture their graph.
        let (compiler_depth, compiler) = compile_functions::find(&places).unzip();
        let mut frames = fold_comprehensions(frames.into_iter().skip(compiler_depth.unwrap_or(0)));
        let view = if self.has_entry_point { self.find_view(&mut frames) } else { None };
        let blamed = if self.has_entry_point { sites::below_middleware(&frames) } else { &frames };
        ResolvedStack {
            id: if needs_id { self.stacks.intern(places.into_iter().rev()) } else { None },
            site: sites::choose_site(blamed).map(|site| self.intern(site)).unwrap_or_default(),
            view,
            awaited: sites::find_awaited(&frames),
            is_outside_traced_code: false,
            compiler,
        }
    }

    /// Finds the stack's view. If all the views so far are in installed packages, so is the application, and the
    /// view's package then counts as the user's code wherever a stack has no other.
    fn find_view(&mut self, frames: &mut [Frame]) -> Option<ViewId> {
        let view = sites::find_view(frames)?.code.place.clone();
        match package_of(&view.file) {
            None => self.has_uninstalled_view = true,
            Some(package) if !self.has_uninstalled_view && self.own_packages.len() < MAX_OWN_PACKAGES => {
                self.own_packages.insert(package.to_owned());
                for frame in frames {
                    frame.is_in_own_package = self.is_own_package(&frame.place.file);
                }
            }
            Some(_) => {}
        }
        let name = sites::view_name(&view);
        let index = if self.views.len() < MAX_VIEWS {
            self.views.insert_full(name).0
        } else {
            self.views.get_index_of(&name)?
        };
        Some(ViewId(index as u16))
    }

    fn intern(&mut self, mut site: Site) -> SiteId {
        if self.site_bytes > MAX_BYTES_WITH_CALLERS && !self.sites.contains(&site) {
            site.callers = [].into();
        }
        if let Some(index) = self.sites.get_index_of(&site) {
            return SiteId(index as u32 + 1);
        }
        let name_bytes = |place: &Place| place.function.len() + place.file.len();
        let size = size_of::<Site>()
            + size_of_val(&*site.callers)
            + site.path().chain(&site.inside).map(name_bytes).sum::<usize>();
        if self.site_bytes + size > MAX_SITE_BYTES {
            return SiteId::default();
        }
        self.site_bytes += size;
        self.sites.insert(site);
        SiteId(self.sites.len() as u32)
    }
}

/// Folds each comprehension into the function that holds it, which takes over its line.
fn fold_comprehensions(frames: impl Iterator<Item = Frame>) -> Vec<Frame> {
    let mut folded: Vec<Frame> = Vec::new();
    for mut frame in frames {
        if let Some(inner) =
            folded.pop_if(|inner| inner.code.is_comprehension() && frame.code.contains(&inner.place))
        {
            frame.place.line = inner.place.line;
        }
        folded.push(frame);
    }
    folded
}
