//! Reduces a stack to its *site*, which has the lines that a user would look at, and finds its view.

use std::sync::Arc;

use perfx_results::model::breakdown::{Place, Site, TEMPLATE_FUNCTION};
use perfx_results::model::origin::{library_module, package_of};

use super::code_cache::{CodeInfo, Origin};
use super::wait_functions::{self, Awaited};
use crate::cpython::frameworks::{self, Dispatch};

const MAX_CALLERS: usize = 12;

/// One frame of a stack. Every list of them here has the innermost first.
pub struct Frame {
    /// The origin of the code, except that a traced function's file counts as the application's.
    pub origin: Origin,
    /// Whether the code is in the installed package that holds the views.
    pub is_in_own_package: bool,
    pub code: Arc<CodeInfo>,
    pub place: Place,
}

impl Frame {
    /// The frame with the lowest rank is the likeliest to be the user's concern.
    fn rank(&self) -> (Origin, bool) {
        (self.origin, self.origin == Origin::Package && !self.is_in_own_package)
    }
}

/// Chooses the innermost frame of the application, or else of its package, or else of any package, or else the innermost of all.
pub fn choose_site(frames: &[Frame]) -> Option<Site> {
    let (depth, chosen) = frames.iter().enumerate().min_by_key(|(_, frame)| frame.rank())?;
    let innermost = &frames[0].place;
    let is_own = chosen.origin == Origin::Application || chosen.is_in_own_package;
    let mut callers: Vec<Place> = Vec::new();
    for frame in frames[depth + 1..].iter().rev().filter(|frame| frame.rank() == chosen.rank()) {
        // A recursive function is listed once, so that recursion cannot make sites without end.
        let is_same =
            |place: &Place| place.function == frame.place.function && place.file == frame.place.file;
        if !is_same(&chosen.place) && !callers.iter().any(is_same) {
            callers.push(if is_own { &frame.place } else { &frame.code.place }.clone());
        }
    }
    callers.truncate(MAX_CALLERS);
    // The user's template is a better place than a package's code that it calls.
    let template_depth = if chosen.origin == Origin::Application { depth + 1 } else { frames.len() };
    Some(Site {
        place: chosen.place.clone(),
        inside: (*innermost != chosen.place).then(|| innermost.clone()),
        is_own,
        callers: callers.into(),
        is_in_template: frames[..template_depth]
            .iter()
            .any(|frame| frame.code.is_template && &*frame.place.function != TEMPLATE_FUNCTION),
        is_paging: frames[..depth].iter().any(|frame| frameworks::is_paging(&frame.place)),
    })
}

/// Returns the frames up to the innermost function through which a framework has handed a request on. The user's
/// middleware lies beyond that, and is not to blame for the time inside it.
pub fn below_middleware(frames: &[Frame]) -> &[Frame] {
    frames.iter().position(|frame| frame.code.dispatch.is_some()).map_or(frames, |depth| &frames[..=depth])
}

/// Finds the view or the task's function. That is the user's outermost function inside the framework's call of
/// the view, or else the installed package's function that the framework has called.
pub fn find_view(frames: &[Frame]) -> Option<&Frame> {
    let depth = frames.iter().rposition(|frame| frame.code.dispatch == Some(Dispatch::CallsView))?;
    let inwards = frames[..depth].iter().rev().filter(|frame| !frame.code.is_template);
    let is_wrapper = |frame: &Frame| frameworks::is_wrapper_name(&frame.place.function);
    let passes_on = |frame: &Frame| {
        is_wrapper(frame) || frame.code.dispatch.is_some() || frame.code.origin == Origin::StandardLibrary
    };
    let installed = inwards.clone().find(|frame| !passes_on(frame)).filter(|called| {
        // A closure is likely to be another tool's wrapper.
        !called.place.function.contains("<locals>")
            && package_of(&called.place.file).is_some_and(|package| !frameworks::is_framework(package))
    });
    let mut own = inwards.clone().filter(|frame| frame.code.origin == Origin::Application);
    let own = own.clone().find(|frame| !is_wrapper(frame)).or(own.next_back());
    // A package's view may call the user's code, and so may a package's wrapper.
    installed.filter(|called| own.is_none() || called.place.file.contains("/views")).or(own)
}

/// Names a view as in `shop.views.checkout`. Unless it is installed, its module is guessed from its file's path.
pub fn view_name(view: &Place) -> String {
    let path = view.file.trim_end_matches(".py").trim_end_matches("/__init__");
    let (folders, stem) = path.rsplit_once('/').unwrap_or(("", path));
    // An application's parts all have files of these names, so the folder tells them apart.
    let is_common = ["views", "api", "routes", "tasks", "handlers", "endpoints"].contains(&stem);
    let module = library_module(&view.file).unwrap_or_else(|| match folders.rsplit('/').next() {
        Some(folder) if is_common && !folder.is_empty() => format!("{folder}.{stem}"),
        _ => stem.to_owned(),
    });
    format!("{module}.{}", view.function.replace("<locals>.", ""))
}

/// Finds what the thread waits for. A package may wait through the standard library, so the search covers the
/// innermost frames that are in the standard library, and their caller. The outermost match is taken, since
/// it says most about why the thread waits.
pub fn find_awaited(frames: &[Frame]) -> Option<Awaited> {
    let is_standard = |frame: &&Frame| frame.origin == Origin::StandardLibrary;
    let searched = frames.iter().take(frames.iter().take_while(is_standard).count() + 1);
    searched.rev().find_map(|frame| wait_functions::awaited_at(&frame.place))
}
