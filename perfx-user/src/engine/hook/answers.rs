//! Tells the helper which code to report. The thread that has asked holds the GIL meanwhile.

use std::collections::{BTreeMap, HashSet};
use std::mem::offset_of;

use perfx_common::hook::{self, NO_FUNCTION, Rule, Settings, flag, interest, question, verdict};

use super::Hook;
use crate::engine::registry::Entry;
use crate::engine::{Aim, Heard};
use crate::error::Error;
use crate::model::Warning;
use crate::target::selection::{Choice, Matches};
use crate::target::{Code, Function, Heap, Kind, LoadedCode, Object, READS_PER_LOOKUP, Selector, resolve};

/// When one of these returns, a library is loaded and has not been called.
const EXTENSION_LOADER: &str = "_frozen_importlib_external:ExtensionFileLoader.create_module";
const LIBRARY_LOADER: &str = "ctypes:CDLL.__init__";

const SUBINTERPRETER_MODULES: [&str; 2] = ["_interpreters", "_xxsubinterpreters"];
/// Code with any further name is found by the next look.
const MAX_NAMES: usize = 256;

fn bare(code: u64) -> Rule {
    Rule { code, function: NO_FUNCTION, ..Rule::default() }
}

impl Hook<'_> {
    pub(super) fn answer(&mut self, asked: u64, serial: u64, (code, globals): (u64, u64)) -> Heard {
        let is_wanted = !self.is_leaving && (asked == question::HELLO || self.installed().is_some());
        let runtime = std::rc::Rc::clone(&self.runtime);
        let (heap, globals) = (runtime.heap(10 * READS_PER_LOOKUP), Object(globals));
        let (mut rules, mut heard) = (Vec::new(), Heard::default());
        let aims = match (asked, heap.code(Object(code))) {
            _ if !is_wanted => Vec::new(),
            (question::HELLO, _) => {
                heard.are_late = self.knock.is_some();
                self.greet(&mut rules)
            }
            (question::MODULE_BEGINS | question::FINAL_MODULE_BEGINS, Some(module)) => {
                self.begin_module(&heap, &module, globals, asked == question::MODULE_BEGINS, &mut rules)
            }
            (question::ENDED, Some(module)) if module.kind == Kind::ClassBody => {
                let names = resolve::names_of_module(&heap, globals);
                self.names.retain(|&(_, until)| until != code);
                heard.are_late = names.first().is_some_and(|name| name == resolve::SCRIPT);
                if names == ["ctypes"] {
                    rules.extend(self.loader_rules());
                }
                // The end of the script is the last chance to learn of a name that has changed its code.
                self.search(globals, |selector| heard.are_late || is_in(selector, &names))
            }
            (question::FIRST_CALL, Some(called)) => {
                rules.push(bare(code));
                self.search(globals, |selector| selector.code_name() == called.name)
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
                heard.functions.push(aim.function);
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
        self.of_main_interpreter(self.rig.aims(self.rig.selection.find(&self.runtime)))
    }

    fn of_main_interpreter(&self, mut aims: Vec<Aim>) -> Vec<Aim> {
        let main = self.runtime.main_interpreter().map_or(0, |main| main.gil_holder);
        aims.retain(|aim| [0, main].contains(&aim.copy.gil_holder));
        aims
    }

    fn note_greenlets(&self, are_in_use: bool) {
        self.mailbox.iter().for_each(|mailbox| {
            _ = mailbox.write(offset_of!(hook::Mailbox, has_greenlets), &[u32::from(are_in_use)]);
        });
    }

    /// Looks through the objects that exist by now.
    fn search(&self, globals: Object, is_due: impl Fn(&Selector) -> bool) -> Vec<Aim> {
        self.of_main_interpreter(self.rig.aims(self.rig.selection.find_functions(
            &self.runtime,
            Some(globals),
            is_due,
        )))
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
        let (selection, names) = (self.rig.selection, resolve::names_of_module(heap, globals));
        let is_snippet = module.file.starts_with('<')
            && !module.file.starts_with("<frozen ")
            && heap
                .item(globals, "__file__")
                .is_some_and(|file| heap.text(file).as_ref() != Some(&module.file));
        if is_snippet {
            rules.push(bare(module.address));
            return Vec::new();
        }
        if names == ["greenlet"] {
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
        let (mut matches, mut unsure) = self.match_definitions(&definitions, &names);
        let is_matched =
            |index| matches.functions.iter().any(|(choice, _)| *choice == Choice::Function(index));
        let exact = selection
            .selectors
            .iter()
            .enumerate()
            .filter(|(index, selector)| !selector.is_glob() && !is_matched(*index));
        // It may be imported from elsewhere, inherited, or a property's setter.
        unsure.extend(
            exact
                .filter(|(_, selector)| is_in(selector, &names))
                .map(|(_, selector)| selector.code_name().to_owned()),
        );
        let room = MAX_NAMES.saturating_sub(self.names.len());
        self.names.extend(unsure.into_iter().take(room).map(|name| (name, module.address)));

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
        self.rig.aims(matches)
    }

    /// Also returns the names whose meaning only the finished objects can tell.
    fn match_definitions(
        &self,
        definitions: &[(String, Code)],
        modules: &[String],
    ) -> (Matches, Vec<String>) {
        let mut by_name: BTreeMap<&str, Vec<&Code>> = BTreeMap::new();
        for (name, code) in definitions.iter().filter(|(_, code)| code.kind != Kind::ClassBody) {
            by_name.entry(name).or_default().push(code);
        }
        let (mut matches, mut unsure) = (Matches::default(), Vec::new());
        for (path, codes) in &by_name {
            let names: Vec<String> = modules.iter().map(|module| format!("{module}.{path}")).collect();
            let Some((choice, name)) = self.rig.selection.claim(&names) else { continue };
            let is_local = path.rsplit_once('.').is_some_and(|(outer, _)| by_name.contains_key(outer));
            if is_local || codes.len() == 1 && !codes[0].is_lambda() {
                let copies =
                    codes.iter().map(|&code| LoadedCode::defined(code.clone(), modules[0].clone())).collect();
                matches.functions.push((choice, Function { name, copies, notes: Vec::new() }));
            } else {
                unsure.push(codes[0].name.clone());
            }
        }
        (matches, unsure)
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

/// Whether the selector's path goes through a module with one of these names.
fn is_in(selector: &Selector, modules: &[String]) -> bool {
    modules.iter().any(|module| selector.path().starts_with(&format!("{module}.")))
}
