//! Tells the helper which code to report. The thread that has asked holds the GIL meanwhile.

use std::collections::HashSet;
use std::mem::offset_of;

use perfx_common::hook::{self, NO_FUNCTION, Rule, Settings, flag, interest, question, verdict};
use perfx_results::error::{Error, ErrorKind};
use perfx_results::model::Warning;

use super::Hook;
use super::mailbox::Mailbox;
use crate::cpython::selection::{Choice, Defined, Matches};
use crate::cpython::{Code, Heap, Kind, Module, Object, READS_PER_LOOKUP, Selector, resolve};
use crate::trace::engines::{Aim, Heard};
use crate::trace::registry::{Entry, Place};

/// When one of these returns, a library is loaded and has not been called.
const EXTENSION_LOADER: &str = "_frozen_importlib_external:ExtensionFileLoader.create_module";
const LIBRARY_LOADER: &str = "ctypes:CDLL.__init__";

const SUBINTERPRETER_MODULES: [&str; 2] = ["_interpreters", "_xxsubinterpreters"];
/// Code with any further name is found by the next look.
const MAX_NAMES: usize = 256;
/// In place of a module's code: the helper asks about the name until its selector has matched.
const UNTIL_MATCHED: u64 = 0;

fn bare(code: u64) -> Rule {
    Rule { code, function: NO_FUNCTION, ..Rule::default() }
}

impl Hook<'_> {
    pub(super) fn answer(&mut self, asked: u64, serial: u64, (code, globals): (u64, u64)) -> Heard {
        let is_wanted = !self.is_leaving && (asked == question::HELLO || self.installed().is_some());
        let runtime = std::rc::Rc::clone(&self.runtime);
        let (heap, globals) = (runtime.heap(10 * READS_PER_LOOKUP), Object(globals));
        let (mut rules, mut heard) = (Vec::new(), Heard::default());
        let mut punctual = HashSet::new();
        let aims = match (asked, heap.code(Object(code))) {
            _ if !is_wanted => Vec::new(),
            (question::HELLO, _) => {
                heard.are_late = self.knock.is_some();
                self.greet(&mut rules)
            }
            (question::MODULE_BEGINS | question::FINAL_MODULE_BEGINS, Some(module)) => {
                self.begin_module(&heap, &module, globals, asked == question::MODULE_BEGINS, &mut rules)
            }
            (question::ENDED, Some(ended)) if ended.kind == Kind::ClassBody => {
                let module = self.rig.selection.module(&runtime, &heap, globals);
                heard.are_late = module.is_called(resolve::SCRIPT);
                if module.is_called("ctypes") {
                    rules.extend(self.loader_rules());
                }
                let aims = self.end_module(&module, heard.are_late);
                let held = self.installed().map(Mailbox::held).unwrap_or_default();
                let awaited = aims.iter().filter(|aim| heard.are_late && self.is_awaited(aim, &held));
                punctual.extend(awaited.map(Aim::pair));
                self.names.retain(|&(_, until)| until != code);
                aims
            }
            (question::FIRST_CALL, Some(called)) => {
                rules.push(bare(code));
                let module = self.rig.selection.module(&runtime, &heap, globals);
                let is_due = |selector: &Selector| selector.code_name() == called.name;
                self.aims(self.rig.selection.find_functions(&runtime, Some(&module), is_due))
            }
            _ => Vec::new(),
        };

        // From 3.14 `concurrent.futures` imports the older modules, whether or not it uses them.
        let signs = if runtime.version.minor < 14 {
            &SUBINTERPRETER_MODULES[..]
        } else {
            &["concurrent.interpreters"]
        };
        let has_several = || runtime.interpreters(&runtime.heap(READS_PER_LOOKUP)).len() > 1;
        if heard.are_late && (resolve::is_any_imported(&runtime, signs) || has_several()) {
            self.rig.warn(Warning::Subinterpreters);
        }

        if heard.are_late {
            self.look_for_other_tools();
        }

        let Some(mailbox) = &self.mailbox else { return heard };
        let held = if self.installed().is_some() { mailbox.held() } else { Vec::new() };
        let reported: HashSet<u64> =
            held.iter().filter(|rule| rule.function != NO_FUNCTION).map(|rule| rule.code).collect();
        for (aim, rule) in aims.iter().map(|aim| (aim, self.rule(aim))) {
            if rule.function == NO_FUNCTION || !reported.contains(&rule.code) {
                if !punctual.contains(&aim.pair()) {
                    heard.functions.push(aim.function);
                }
                rules.push(rule);
            }
        }
        if held.len() + rules.len() > hook::MAX_RULES {
            self.rig.warn(Warning::TooManyFunctions);
        }
        if is_wanted {
            mailbox.set_interests(&self.interests());
        }
        if asked == question::HELLO || !is_wanted {
            mailbox.write(
                offset_of!(hook::Mailbox, session),
                &[if is_wanted { self.rig.supplies.session } else { 0 }],
            );
        }
        self.reply = Some((serial, rules));
        heard
    }

    fn greet(&mut self, rules: &mut Vec<Rule>) -> Vec<Aim> {
        self.knock.iter_mut().for_each(super::Knock::note_arrival);
        if let Some(mailbox) = self.mailbox.as_ref().filter(|_| self.installed().is_none()) {
            mailbox.write(offset_of!(hook::Mailbox, settings), &[self.settings()]);
            mailbox.write(offset_of!(hook::Mailbox, is_paused), &[u32::from(!self.is_armed)]);
            let main_stack = (self.runtime.version.minor == 11).then(|| self.process.main_stack()).flatten();
            mailbox.write(offset_of!(hook::Mailbox, main_stack), &main_stack.unwrap_or_default());
        }
        self.note_greenlets(resolve::is_imported(&self.runtime, "greenlet"));
        if self.runtime.version.minor < 12 {
            self.rig.warn(Warning::EveryCallSlows);
        }
        rules.extend(self.loader_rules());
        // Only what is found while the GIL is held is sure to be alive when the helper takes it.
        self.aims(self.rig.selection.find(&self.runtime))
    }

    /// The aims in the main interpreter. The helper need no longer ask about the names that have matched.
    fn aims(&mut self, matches: Matches) -> Vec<Aim> {
        let selectors = &self.rig.selection.selectors;
        let is_found = |index| matches.functions.iter().any(|(choice, _)| *choice == Choice::Function(index));
        let is_matched = |name: &str| {
            let mut named =
                (0..selectors.len()).filter(|&index| selectors[index].code_name() == name).peekable();
            named.peek().is_some() && named.all(is_found)
        };
        self.names.retain(|(name, until)| *until != UNTIL_MATCHED || !is_matched(name));
        let mut aims = self.rig.aims(&self.runtime, matches);
        let main = self.runtime.main_interpreter().map_or(0, |main| main.gil_holder);
        aims.retain(|aim| [0, main].contains(&aim.copy.gil_holder));
        aims
    }

    fn note_greenlets(&self, are_in_use: bool) {
        self.mailbox.iter().for_each(|mailbox| {
            _ = mailbox.write(offset_of!(hook::Mailbox, has_greenlets), &[u32::from(are_in_use)]);
        });
    }

    /// Looks through the objects that a module has made.
    fn end_module(&mut self, module: &Module, is_script: bool) -> Vec<Aim> {
        let (selection, pid) = (self.rig.selection, self.process.pid);
        // The end of the script is the last chance to learn of a name that has changed its code.
        let is_due = |selector: &Selector| is_script || selector.leads_through(pid, module);
        let matches = selection.find_functions(&self.runtime, Some(module), is_due);
        // A name that the module lacks may be exported lazily, or be set later.
        let is_lazy = !matches.misses.is_empty()
            && module.names.iter().any(|name| resolve::is_lazy(&self.runtime, name));
        for (choice, miss) in &matches.misses {
            let Choice::Function(index) = *choice else { continue };
            let selector = &selection.selectors[index];
            if !selector.is_glob()
                && selector.leads_through(pid, module)
                && (miss.kind != ErrorKind::NotLoaded || is_lazy)
            {
                self.await_name(selector.code_name(), UNTIL_MATCHED);
            }
        }
        self.aims(matches)
    }

    /// Has the helper ask about code of this name, `until` a module's code ends.
    fn await_name(&mut self, name: &str, until: u64) {
        let awaited = (name.to_owned(), until);
        if self.names.len() < MAX_NAMES && !self.names.contains(&awaited) {
            self.names.push(awaited);
        }
    }

    /// Whether the helper, which has the rules `held` and none for this code, will count its first call.
    pub(super) fn is_awaited(&self, aim: &Aim, held: &[Rule]) -> bool {
        let code = &aim.copy.code;
        if self.names.iter().any(|(name, _)| *name == code.name)
            && held.iter().all(|rule| rule.code != code.address)
        {
            return true;
        }
        // It also knows a copy of code that it reports, such as one that another tracer has rewritten.
        let Some(place) = Place::of(&aim.copy) else { return false };
        let heap = self.runtime.heap(READS_PER_LOOKUP);
        let mut reported = held
            .iter()
            .filter(|rule| rule.function == aim.function)
            .filter_map(|rule| heap.code(Object(rule.code)));
        self.rig.registry.lock().places.get(&place) == Some(&aim.function)
            && reported.any(|own| (&own.name, &own.file, own.line) == (&code.name, &code.file, code.line))
    }

    /// None of the module's objects exists yet, so its functions are known by their definitions.
    fn begin_module(
        &mut self,
        heap: &Heap,
        module: &Code,
        globals: Object,
        may_rewrite: bool,
        rules: &mut Vec<Rule>,
    ) -> Vec<Aim> {
        let selection = self.rig.selection;
        let named = selection.module(&self.runtime, heap, globals);
        let is_snippet = module.is_generated() && !named.file.is_empty() && named.file != module.file;
        if is_snippet {
            rules.push(bare(module.address));
            return Vec::new();
        }
        if named.is_called("greenlet") {
            self.note_greenlets(true);
        }
        let blocks = self.blocks_in(&module.file);
        if self.runtime.version.minor < 12 && may_rewrite && !blocks.is_empty() {
            self.rewriting.clone_from(&module.file);
            rules.push(Rule {
                flags: flag::REWRITE,
                blocks: blocks.iter().map(|index| 1 << index).sum(),
                ..bare(module.address)
            });
            return Vec::new();
        }
        rules.push(Rule { flags: flag::ASK_AT_END, ..bare(module.address) });

        let definitions = heap.definitions(module);
        let Defined { mut matches, unsure } =
            selection.find_defined(&self.runtime, &named, module, &definitions);
        for name in unsure {
            self.await_name(&name, module.address);
        }

        if self.runtime.version.minor >= 12 && !blocks.is_empty() {
            let codes: Vec<Code> =
                definitions.into_iter().map(|(_, code)| code).chain([module.clone()]).collect();
            for index in blocks {
                match selection.blocks[index].holder(heap, &codes) {
                    Ok(holder) => matches.functions.push(selection.block_in(index, holder)),
                    Err(miss) => matches.misses.push((Choice::Block(index), miss)),
                }
            }
        }
        self.aims(matches)
    }

    /// A block stays with the first file that it is found in.
    fn blocks_in(&self, file: &str) -> Vec<usize> {
        let blocks = &self.rig.selection.blocks;
        let is_free = |&index: &usize| {
            let entry = self.rig.registry.lock().entries[index].clone();
            let is_taken = entry.is_found && entry.file != file;
            if is_taken {
                self.rig.warn(Warning::SeveralFiles {
                    block: entry.name,
                    timed: entry.file,
                    other: file.to_owned(),
                });
            }
            !is_taken
        };
        (0..blocks.len())
            .filter(|&index| blocks[index].is_in(self.process.pid, file))
            .filter(is_free)
            .collect()
    }

    pub(super) fn note_verdict(&self, index: u64, found: u64) -> Heard {
        let Some(block) = self.rig.selection.blocks.get(index as usize) else { return Heard::default() };
        let (choice, version) = (Choice::Block(index as usize), self.runtime.version);
        let miss = match found {
            verdict::TIMED => {
                let entry = Entry {
                    file: self.rewriting.clone(),
                    line: block.first,
                    is_found: true,
                    ..self.rig.unfound(choice)
                };
                self.rig.register(&entry, None);
                return Heard { functions: vec![index as u16], are_late: false };
            }
            verdict::NO_CODE => block.has_no_code(),
            verdict::PART_OF_A_STATEMENT => Error::refusal(
                format!("{block} cuts through a statement, which cannot be timed on Python {version}"),
                "give whole statements of one indentation; from 3.12 any range in one function works",
            ),
            _ => Error::refusal(
                format!(
                    "{} does not compile to the code that runs, so on Python {version} no block in it can be timed",
                    self.rewriting
                ),
                "choose a file that no tool, such as pytest, rewrites; or use Python 3.12 or later",
            ),
        };
        self.rig.registry.lock().note_miss(choice, miss);
        Heard::default()
    }

    fn rule(&self, aim: &Aim) -> Rule {
        let code = &aim.copy.code;
        if usize::from(aim.function) < self.rig.selection.blocks.len() {
            return Rule { blocks: 1 << aim.function, ..bare(code.address) };
        }
        let rule = Rule { function: aim.function, ..bare(code.address) };
        if self.runtime.version.minor == 11 && code.name == "__getitem__" {
            return Rule { flags: flag::SUBSCRIPT, detail: aim.copy.function.unwrap_or(0), ..rule };
        }
        rule
    }

    fn awaits_libraries(&self) -> bool {
        !self.rig.selection.natives.is_empty() || self.rig.drivers.is_ok()
    }

    fn loader_rules(&self) -> Vec<Rule> {
        // A program has hundreds of extensions, and is seldom quick to call a driver that one has brought.
        let extensions = (!self.rig.selection.natives.is_empty()).then_some(EXTENSION_LOADER);
        let loaders = extensions.into_iter().chain(self.awaits_libraries().then_some(LIBRARY_LOADER));
        let found = loaders.filter_map(|name| resolve::function(&self.runtime, &name.parse().ok()?).ok());
        found
            .map(|function| Rule { flags: flag::ASK_AT_END, ..bare(function.copies[0].code.address) })
            .collect()
    }

    fn interests(&self) -> Vec<(u8, String)> {
        let selection = self.rig.selection;
        let always = ["greenlet."].into_iter().chain(self.awaits_libraries().then_some("ctypes."));
        let modules = selection.selectors.iter().map(Selector::fixed_start).chain(always.map(str::to_owned));
        (self.names.iter().map(|(name, _)| (interest::NAME, name.clone())))
            .chain(modules.map(|prefix| (interest::MODULE, prefix)))
            .chain(selection.blocks.iter().map(|block| (interest::FILE, block.file_name())))
            .chain(
                selection.selectors.iter().filter_map(Selector::file_name).map(|name| (interest::FILE, name)),
            )
            .collect()
    }

    fn settings(&self) -> Settings {
        let (layout, selection) = (&self.runtime.layout, self.rig.selection);
        let (stack, collector) = (layout.data_stack.clone().unwrap_or_default(), &layout.collector);
        let block = |index: usize| {
            let (first_line, last_line) =
                selection.blocks.get(index).map_or((0, 0), |block| (block.first, block.last));
            hook::Block { first_line, last_line, function: index as u32 }
        };
        Settings {
            minor: self.runtime.version.minor,
            asks_after_fork: (!selection.natives.is_empty()).into(),
            object_class: layout.object.class,
            class_name: layout.class.name,
            class_finalizer: layout.class.finalizer,
            thread_frame: layout.thread.frame,
            thread_has_cframe: layout.thread.cframe_frame.is_some().into(),
            cframe_frame: layout.thread.cframe_frame.unwrap_or(0),
            frame_code: layout.frame.code,
            frame_globals: layout.frame.globals,
            frame_locals: layout.frame.locals,
            frame_function: stack.function.unwrap_or(0),
            frame_instruction: layout.frame.instruction,
            frame_owner: stack.owner,
            code_flags: layout.code.flags,
            code_name: layout.code.name,
            code_file: layout.code.file,
            code_line: layout.code.line,
            code_bytecode: layout.code.bytecode,
            code_first_step: stack.code_first_step,
            function_version: stack.function_version,
            generator_frame: stack.generator_frame,
            generator_state: stack.generator_state,
            finished_state: stack.finished_state,
            return_opcode: layout.code.return_opcode,
            string_length: layout.string.length,
            collections: if collector.records.is_some() {
                [0; 3]
            } else {
                [collector.young, collector.middle, collector.old]
            },
            blocks: std::array::from_fn(block),
        }
    }
}
