//! Answers the helper's requests with rules, which tell it which code objects to report. The requesting
//! thread holds the GIL while it waits, so the code objects that perfx finds are still alive when the helper
//! reads the rules.

use std::collections::HashSet;
use std::mem::offset_of;
use std::rc::Rc;

use perfx_common::hook::{self, CodeRule, NO_FUNCTION, flag, interest, request};
use perfx_results::error::ErrorKind;
use perfx_results::model::Warning;

use super::engine::{AwaitedName, HookEngine, Reply};
use super::expressions;
use super::mailbox::Mailbox;

use crate::cpython::selection::{DefinitionMatches, Matches, Selection, SelectorId};
use crate::cpython::{
    Code, CodeKind, Heap, Object, PythonModule, READS_PER_LOOKUP, Selector, imports, modules, resolve,
};
use crate::trace::backend::HelperRequest;
use crate::trace::engines::FoundFunctions;
use crate::trace::function_set::{ProbeTarget, TargetId};
use crate::trace::registry::Definition;

/// When one of these two functions returns, a library has been loaded and has not been called yet.
const EXTENSION_LOADER: &str = "_frozen_importlib_external:ExtensionFileLoader.create_module";
const LIBRARY_LOADER: &str = "ctypes:CDLL.__init__";

/// The limit on awaited names. Code whose name does not fit is found later, by the session's next refresh.
const MAX_AWAITED_NAMES: usize = 256;

/// What perfx has decided about one request.
#[derive(Default)]
struct Decision {
    targets: Vec<ProbeTarget>,
    /// The rules for code that is not itself a probe target.
    other_rules: Vec<CodeRule>,
    /// Whether the probe targets may have been called already.
    are_late: bool,
    /// The probe targets that were found late but have missed no call, since the helper was already awaiting
    /// them (see `is_awaited`).
    awaited: HashSet<TargetId>,
}

/// Returns a rule that reports no call of the code, and stops the helper from asking about it again.
fn ignore(code: u64) -> CodeRule {
    CodeRule { code, function: NO_FUNCTION, ..CodeRule::default() }
}

fn ask_at_end(code: u64) -> CodeRule {
    CodeRule { flags: flag::ASK_AT_END, ..ignore(code) }
}

impl<'a> HookEngine<'a> {
    fn selection(&self) -> &'a Selection {
        self.context.functions.selection
    }

    pub(super) fn reply_with_rules(&mut self, request: HelperRequest) -> FoundFunctions {
        let is_hello = request.question == request::HELLO;
        let is_wanted = !self.is_detaching
            && if is_hello { self.prepare_start() } else { self.active_mailbox().is_some() };
        let decision = if is_wanted { self.decide(request) } else { Decision::default() };
        if decision.are_late {
            self.warn_of_subinterpreters();
            self.warn_of_other_tools();
        }

        let mut found = FoundFunctions { functions: Vec::new(), are_late: decision.are_late };
        let Some(mailbox) = &self.mailbox else { return found };
        let held = self.held_rules();
        let reported: HashSet<u64> =
            held.iter().filter(|rule| rule.function != NO_FUNCTION).map(|rule| rule.code).collect();
        let mut rules = decision.other_rules;
        for target in &decision.targets {
            let mut rule = self.rule_for(target);
            if rule.function == NO_FUNCTION || !reported.contains(&rule.code) {
                if !decision.awaited.contains(&target.id()) {
                    found.functions.push(target.function);
                }
                let heap = self.runtime.heap(READS_PER_LOOKUP);
                if rule.function != NO_FUNCTION
                    && expressions::send(
                        mailbox,
                        &heap,
                        &self.selection().values,
                        target.function,
                        &target.copy.code,
                    )
                    .is_some()
                {
                    rule.flags |= flag::HAS_EXPRESSIONS;
                }
                rules.push(rule);
            }
        }
        if held.len() + rules.len() > hook::MAX_RULES {
            self.warn(Warning::TooManyFunctions);
        }
        if is_wanted {
            mailbox.set_interests(&self.interests());
        }
        // A session id of zero tells the helper to uninstall itself.
        if is_hello || !is_wanted {
            self.write_field(offset_of!(hook::Mailbox, session), if is_wanted { self.session() } else { 0 });
        }
        self.reply = Some(Reply { serial: request.serial, rules: Some(rules) });
        found
    }

    fn decide(&mut self, request: HelperRequest) -> Decision {
        let runtime = Rc::clone(&self.runtime);
        let heap = runtime.heap(10 * READS_PER_LOOKUP);
        let [code, globals] = request.arguments.map(Object);
        let selection = self.selection();
        let module = || selection.module(&runtime, &heap, globals);
        match (request.question, heap.code(code)) {
            (request::HELLO, _) => self.on_hello(),
            (request::MODULE_BEGINS, Some(code)) => self.on_module_begin(&heap, &module(), &code, true),
            (request::FINAL_MODULE_BEGINS, Some(code)) => {
                self.on_module_begin(&heap, &module(), &code, false)
            }
            (request::ENDED, Some(code)) if code.kind == CodeKind::ClassBody => {
                self.on_module_end(&module(), &code)
            }
            (request::FIRST_CALL, Some(code)) => self.on_first_call(&module(), &code),
            _ => Decision::default(),
        }
    }

    /// Prepares for a helper that has sent `HELLO`. Returns false if the helper is to be turned away.
    fn prepare_start(&mut self) -> bool {
        if let Some(injection) = &mut self.injection {
            injection.on_helper_running();
        }
        let Some(mailbox) = &self.mailbox else { return false };
        self.finished_hellos = mailbox.report().map(|report| report.finished_hellos);
        if self.active_mailbox().is_none() {
            match self.configure(mailbox) {
                Ok(planned) => self.planned_arena = Some(planned),
                Err(error) => self.start_failure = Some(error),
            }
        }
        self.start_failure.is_none()
    }

    /// Answers `HELLO`, which the helper sends when it has started or when perfx has called it again.
    fn on_hello(&mut self) -> Decision {
        self.set_has_greenlets(imports::is_imported(&self.runtime, "greenlet"));
        if self.runtime.version.minor < 12 {
            self.warn(Warning::UntracedCallsSlowed);
        }
        Decision {
            are_late: self.injection.is_some(),
            other_rules: self.loader_rules(),
            targets: self.add_matches(self.selection().find(&self.runtime)),
            ..Decision::default()
        }
    }

    /// Finds the probe targets in a module that is about to run. None of its objects exists yet, so the
    /// selectors are matched against the definitions in its code.
    fn on_module_begin(
        &mut self,
        heap: &Heap,
        module: &PythonModule,
        code: &Code,
        may_rewrite: bool,
    ) -> Decision {
        let only = |rule| Decision { other_rules: vec![rule], ..Decision::default() };
        let is_exec_in_module = code.is_generated() && !module.file.is_empty() && module.file != code.file;
        if is_exec_in_module {
            return only(ignore(code.address));
        }
        if module.is_called("greenlet") {
            self.set_has_greenlets(true);
        }
        let blocks = self.blocks_in(&code.file);
        if self.runtime.version.minor < 12 && may_rewrite && !blocks.is_empty() {
            self.rewritten_file.clone_from(&code.file);
            let blocks = blocks.iter().map(|index| 1 << index).sum();
            return only(CodeRule { flags: flag::REWRITE, blocks, ..ignore(code.address) });
        }

        let selection = self.selection();
        let definitions = heap.definitions(code);
        let DefinitionMatches { mut matches, unsure } =
            selection.find_defined(&self.runtime, module, code, &definitions);
        for name in unsure {
            self.await_name(AwaitedName { name, until_end_of: Some(code.address) });
        }
        matches.functions.extend(selection.script(heap, module, code));
        if self.runtime.version.minor >= 12 && !blocks.is_empty() {
            let codes: Vec<Code> =
                definitions.into_iter().map(|(_, inner)| inner).chain([code.clone()]).collect();
            for index in blocks {
                match selection.blocks[index].holder(heap, &codes) {
                    Ok(holder) => matches.functions.push(selection.block_in(index, holder)),
                    Err(miss) => matches.misses.push((SelectorId::Block(index), miss)),
                }
            }
        }
        Decision { targets: self.add_matches(matches), ..only(ask_at_end(code.address)) }
    }

    /// Finds the probe targets in a module that has run. Its objects exist now, so the selectors can be
    /// followed through them.
    fn on_module_end(&mut self, module: &PythonModule, code: &Code) -> Decision {
        let is_script = module.is_called(modules::SCRIPT);
        let pid = self.process.pid;
        let other_rules = if module.is_called("ctypes") { self.loader_rules() } else { Vec::new() };
        // The end of the script is the last chance to notice that a name has been bound to other code, so
        // every selector is followed again then.
        let is_due = |selector: &Selector| is_script || selector.leads_through(pid, module);
        let matches = self.selection().find_functions(&self.runtime, Some(module), is_due);
        self.await_missing_names(module, &matches);
        let targets = self.add_matches(matches);

        let mut awaited = HashSet::new();
        if is_script {
            let held = self.held_rules();
            awaited
                .extend(targets.iter().filter(|target| self.is_awaited(target, &held)).map(ProbeTarget::id));
        }
        self.awaited.retain(|name| name.until_end_of != Some(code.address));
        Decision { targets, other_rules, are_late: is_script, awaited }
    }

    /// Finds the probe targets when code with an awaited name is about to run for the first time.
    fn on_first_call(&mut self, module: &PythonModule, code: &Code) -> Decision {
        let is_due = |selector: &Selector| selector.code_name() == code.name;
        let matches = self.selection().find_functions(&self.runtime, Some(module), is_due);
        Decision {
            targets: self.add_matches(matches),
            other_rules: vec![ignore(code.address)],
            ..Decision::default()
        }
    }

    /// Returns the probe targets that are in the main interpreter, and stops awaiting the names that have
    /// matched.
    fn add_matches(&mut self, matches: Matches) -> Vec<ProbeTarget> {
        let selectors = &self.selection().selectors;
        let is_found = |index| {
            matches.functions.iter().any(|(selector_id, _)| *selector_id == SelectorId::Function(index))
        };
        let is_matched = |name: &str| {
            let mut named =
                (0..selectors.len()).filter(|&index| selectors[index].code_name() == name).peekable();
            named.peek().is_some() && named.all(is_found)
        };
        self.awaited.retain(|awaited| awaited.until_end_of.is_some() || !is_matched(&awaited.name));
        let mut targets = self.context.functions.add_matches(&self.runtime, matches);
        let main = self.runtime.main_interpreter().map_or(0, |main| main.gil_holder);
        targets.retain(|target| [0, main].contains(&target.copy.gil_holder));
        targets
    }

    /// Awaits the names that a module lacks after it has run, since it may export them lazily or set them
    /// later.
    fn await_missing_names(&mut self, module: &PythonModule, matches: &Matches) {
        let is_lazy = !matches.misses.is_empty()
            && module.names.iter().any(|name| imports::is_lazy(&self.runtime, name));
        for (selector_id, miss) in &matches.misses {
            let SelectorId::Function(index) = *selector_id else { continue };
            let selector = &self.selection().selectors[index];
            if !selector.is_glob()
                && selector.leads_through(self.process.pid, module)
                && (miss.kind != ErrorKind::NotLoaded || is_lazy)
            {
                self.await_name(AwaitedName { name: selector.code_name().to_owned(), until_end_of: None });
            }
        }
    }

    fn await_name(&mut self, name: AwaitedName) {
        if self.awaited.len() < MAX_AWAITED_NAMES && !self.awaited.contains(&name) {
            self.awaited.push(name);
        }
    }

    /// Returns whether the helper will count this probe target's first call although `held`, its present
    /// rules, has no rule for the target.
    pub(super) fn is_awaited(&self, target: &ProbeTarget, held: &[CodeRule]) -> bool {
        let code = &target.copy.code;
        if self.awaited.iter().any(|awaited| awaited.name == code.name)
            && held.iter().all(|rule| rule.code != code.address)
        {
            return true;
        }
        // The helper also recognizes a copy of code that it reports, such as one that another tracer has
        // rewritten.
        let Some(definition) = Definition::of(&target.copy) else { return false };
        let heap = self.runtime.heap(READS_PER_LOOKUP);
        let of_function = held.iter().filter(|rule| rule.function == target.function.0);
        let mut reported = of_function.filter_map(|rule| heap.code(Object(rule.code)));
        self.context.functions.registry.lock().functions.definitions.get(&definition)
            == Some(&target.function)
            && reported.any(|own| own.name == code.name && own.file == code.file && own.line == code.line)
    }

    fn held_rules(&self) -> Vec<CodeRule> {
        self.active_mailbox().map(Mailbox::held).unwrap_or_default()
    }

    fn rule_for(&self, target: &ProbeTarget) -> CodeRule {
        let code = &target.copy.code;
        if self.context.functions.is_block(target.function) {
            return CodeRule { blocks: 1 << target.function.0, ..ignore(code.address) };
        }
        let rule = CodeRule { function: target.function.0, ..ignore(code.address) };
        if self.runtime.version.minor == 11 && code.name == "__getitem__" {
            return CodeRule { flags: flag::SUBSCRIPT, detail: target.copy.function.unwrap_or(0), ..rule };
        }
        rule
    }

    fn awaits_libraries(&self) -> bool {
        !self.selection().natives.is_empty() || self.context.probes_gpu_drivers
    }

    /// Returns the rules that pause a thread once it has loaded a library, so that uprobes are set in time.
    fn loader_rules(&self) -> Vec<CodeRule> {
        let mut loaders = Vec::new();
        // Extensions are not intercepted for the sake of a GPU's driver alone: a program loads hundreds of
        // them, and seldom calls a driver right after the extension that has loaded it.
        if !self.selection().natives.is_empty() {
            loaders.push(EXTENSION_LOADER);
        }
        if self.awaits_libraries() {
            loaders.push(LIBRARY_LOADER);
        }
        let found =
            loaders.iter().filter_map(|name| resolve::function(&self.runtime, &name.parse().ok()?).ok());
        found.map(|function| ask_at_end(function.copies[0].code.address)).collect()
    }

    /// Lists the names, modules and files about which the helper is to ask.
    fn interests(&self) -> Vec<(u8, String)> {
        let Selection { selectors, blocks, .. } = self.selection();
        let mut interests: Vec<_> =
            self.awaited.iter().map(|awaited| (interest::NAME, awaited.name.clone())).collect();
        interests.extend(selectors.iter().map(|selector| (interest::MODULE, selector.fixed_start())));
        let required = self.selection().required_modules();
        interests.extend(required.map(|module| (interest::MODULE, format!("{module}."))));
        // The helper wraps parts of these two as soon as they have been imported.
        interests.extend(["greenlet.", "sqlite3."].map(|module| (interest::MODULE, module.to_owned())));
        if self.awaits_libraries() {
            interests.push((interest::MODULE, "ctypes.".to_owned()));
        }
        interests.extend(blocks.iter().map(|block| (interest::FILE, block.file_name())));
        interests.extend(selectors.iter().filter_map(Selector::file_name).map(|name| (interest::FILE, name)));
        interests
    }

    fn set_has_greenlets(&self, has_greenlets: bool) {
        self.write_field(offset_of!(hook::Mailbox, has_greenlets), u32::from(has_greenlets));
    }

    fn warn_of_subinterpreters(&self) {
        let runtime = &self.runtime;
        // From 3.14 `concurrent.futures` imports `_interpreters` whether or not it uses subinterpreters, so
        // that import is no sign of them.
        let modules: &[&str] = if runtime.version.minor < 14 {
            &["_interpreters", "_xxsubinterpreters"]
        } else {
            &["concurrent.interpreters"]
        };
        if imports::is_any_imported(runtime, modules)
            || runtime.interpreters(&runtime.heap(READS_PER_LOOKUP)).len() > 1
        {
            self.warn(Warning::Subinterpreters);
        }
    }
}
