//! Decides whether code that has no rule is worth a question to perfx.

use crate::dialogue::{MAILBOX, Turn, settings};
use crate::protocol::{INTERESTS_BYTES, Rule, flag, interest, question};
use crate::python::{self, OPTIMIZED, Object, PendingError, Shared, code_flags, read, text};
use crate::{is_wanted, rules};

static HAS_SEEN_MAIN: Shared<bool> = Shared::new(false);

pub unsafe fn reset() {
    HAS_SEEN_MAIN.set(false);
}

unsafe fn lines(kind: u8) -> impl Iterator<Item = &'static [u8]> {
    let all = core::slice::from_raw_parts((&raw const MAILBOX.interests).cast::<u8>(), INTERESTS_BYTES);
    let lines = all.split(|&byte| byte == 0).map_while(<[u8]>::split_first);
    lines.filter(move |(first, _)| **first == kind).map(|(_, line)| line)
}

/// perfx puts them first.
#[inline]
unsafe fn has_names() -> bool {
    (&raw const MAILBOX.interests).cast::<u8>().read_volatile() == interest::NAME
}

/// Before 3.12 this is asked at every call, so it must be quick.
#[inline]
pub unsafe fn may_matter(code: Object) -> bool {
    code_flags(code) & OPTIMIZED == 0 || has_names()
}

unsafe fn is_of_interest(code: Object, globals: Object) -> bool {
    let name = text(read(code, settings().code_name));
    if code_flags(code) & OPTIMIZED != 0 {
        return lines(interest::NAME).any(|wanted| wanted == name);
    }
    if name != b"<module>" {
        return false;
    }
    let file = text(read(code, settings().code_file));
    let module = python::module_name(globals);
    let is_first_script = is_script(module) && !HAS_SEEN_MAIN.replace(true);
    // What `eval` runs is called `<module>` too, and may come by the million.
    if file.starts_with(b"<") && !file.starts_with(b"<frozen ") {
        return is_first_script;
    }
    is_selected(module)
        || lines(interest::FILE).any(|ending| file.ends_with(ending))
        || name_by_file(module, file)
            .is_some_and(|name| lines(interest::MODULE).any(|prefix| leads_to(name, prefix)))
}

/// The name of a module's file, if a loader has given the module another.
fn name_by_file<'a>(module: &[u8], file: &'a [u8]) -> Option<&'a [u8]> {
    let is_dot = |&byte: &u8| byte == b'.';
    let mut stems = file.rsplit(|&byte| byte == b'/').filter_map(|part| part.split(is_dot).next());
    stems.find(|&stem| stem != b"__init__").filter(|&stem| module.rsplit(is_dot).next() != Some(stem))
}

fn leads_to(module: &[u8], prefix: &[u8]) -> bool {
    prefix.strip_prefix(module).is_some_and(|rest| rest.starts_with(b"."))
}

fn is_script(module: &[u8]) -> bool {
    module == b"__main__" || module == b"__mp_main__"
}

/// Whether a selector may reach into the module of this name.
unsafe fn is_selected(module: &[u8]) -> bool {
    is_script(module)
        || lines(interest::MODULE).any(|prefix| module.starts_with(prefix) || leads_to(module, prefix))
}

/// Asks about the code that `frame` is about to run, if it is of interest.
#[cold]
pub unsafe fn consider(code: Object, frame: Object, is_final: bool) -> Option<Rule> {
    let globals = read(frame, settings().frame_globals);
    if rules::is_full() || !is_of_interest(code, globals) {
        return None;
    }
    let is_module = code_flags(code) & OPTIMIZED == 0;
    let question = match (is_module, is_final) {
        (false, _) => question::FIRST_CALL,
        (true, false) => question::MODULE_BEGINS,
        (true, true) => question::FINAL_MODULE_BEGINS,
    };
    ask(question, code, globals, !is_module);
    rules::find(code)
}

/// The code of `rule` has ended, so it may have defined or loaded something.
#[inline]
pub unsafe fn after(rule: &Rule, frame: Object) {
    #[cold]
    unsafe fn ask_after(code: Object, frame: Object) {
        let _pending = PendingError::set_aside();
        if code_flags(code) & OPTIMIZED == 0 {
            rules::stop_asking_about(code);
        }
        ask(question::ENDED, code, read(frame, settings().frame_globals), true);
        // It may have been greenlet, imported by a traced call.
        crate::greenlets::follow();
    }
    if rule.flags & flag::ASK_AT_END != 0 {
        ask_after(rule.code as Object, frame);
    }
}

pub unsafe fn ask(question: u64, code: Object, globals: Object, may_have_run: bool) {
    if let Some(turn) = Turn::wait()
        && is_wanted()
        && turn.ask(question, code as u64, globals as u64)
        && is_wanted()
    {
        rules::accept(&turn, may_have_run);
        // Code that has run already must be heard from again, in case it has one of the new names.
        if !may_have_run && has_names() && crate::uses_monitoring() && crate::monitoring::restart().is_none()
        {
            python::report_failure();
        }
    }
}
