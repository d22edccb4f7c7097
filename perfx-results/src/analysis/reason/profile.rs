//! What was measured on one side of a comparison: the cost of each stack, and the calls that it makes.

use std::collections::HashMap;

use indexmap::IndexSet;

use crate::model::origin::{Origin, library_module};

/// A function's source is compared up to this many lines.
const MAX_BODY_LINES: usize = 2_000;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    /// The qualified name, without the module. Before Python 3.11 it lacks the class too.
    pub name: String,
    /// The file's name in the working tree. It is empty for a native function.
    pub file: String,
    pub first_line: u32,
}

impl Function {
    pub fn is_own(&self) -> bool {
        !self.file.is_empty() && Origin::of(&self.file) == Origin::Application
    }

    /// Returns whether this is a comprehension, a generator expression or a lambda.
    pub fn is_anonymous(&self) -> bool {
        self.name.ends_with('>') && self.name != "<module>"
    }
}

/// A line of a function, as reached through one stack. The indices are into the lists of a [`Profile`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub parent: Option<usize>,
    pub function: usize,
    pub line: u32,
}

/// One sample of a stack, or the instructions that were counted in it.
pub struct Weight {
    /// The innermost frame, or `None` for a cost outside every Python function.
    pub frame: Option<usize>,
    pub amount: f64,
    /// The turn in which the sample was taken. The differences between turns show the noise.
    pub turn: usize,
}

pub struct Calls {
    pub caller: Option<usize>,
    pub function: usize,
    pub count: u64,
}

#[derive(Default)]
pub struct Profile {
    pub functions: IndexSet<Function>,
    /// A parent comes before its children.
    pub frames: IndexSet<Frame>,
    pub weights: Vec<Weight>,
    /// This is `None` if calls were not counted.
    pub calls: Option<Vec<Calls>>,
    /// The name of the module in each file, where it is known.
    pub modules: HashMap<String, String>,
    /// The lines of each file that could be read.
    pub sources: HashMap<String, Vec<String>>,
}

fn indentation(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

impl Profile {
    pub fn add_function(&mut self, function: Function) -> usize {
        self.functions.insert_full(function).0
    }

    pub fn add_frame(&mut self, parent: Option<usize>, function: usize, line: u32) -> usize {
        self.frames.insert_full(Frame { parent, function, line }).0
    }

    /// Names a function with its module, such as `shop.tax.rate`.
    pub(super) fn dotted_name(&self, function: usize) -> String {
        let Function { name, file, .. } = &self.functions[function];
        let stem = || Some(file.rsplit('/').next()?.strip_suffix(".py")?.to_owned());
        match self.modules.get(file).cloned().or_else(|| library_module(file)).or_else(stem) {
            Some(module) => format!("{module}.{name}"),
            None => name.clone(),
        }
    }

    fn lines_from(&self, function: usize, line: u32) -> &[String] {
        let source = self.sources.get(&self.functions[function].file);
        source.and_then(|lines| lines.get((line as usize).checked_sub(1)?..)).unwrap_or_default()
    }

    /// Returns a line of a function's file without its indentation, or nothing if the file was not read.
    pub(super) fn text(&self, function: usize, line: u32) -> &str {
        self.lines_from(function, line).first().map_or("", |text| text.trim())
    }

    /// Returns a function's lines, from its first decorator on, without their indentation.
    pub(super) fn body(&self, function: usize) -> Vec<&str> {
        let Function { name, first_line, .. } = &self.functions[function];
        let lines = self.lines_from(function, *first_line);
        let Some(first) = lines.first() else { return Vec::new() };
        let mut body = Vec::new();
        let mut is_in_decorators = first.trim_start().starts_with('@');
        for line in lines.iter().take(MAX_BODY_LINES) {
            let text = line.trim();
            let begins_statement = !text.is_empty() && !text.starts_with(['#', ')', ']', '}', '"', '\'']);
            let is_outside = begins_statement && indentation(line) <= indentation(first);
            if is_outside && !body.is_empty() && !is_in_decorators && name != "<module>" {
                break;
            }
            is_in_decorators &= !is_outside || text.starts_with('@');
            body.push(text);
        }
        while body.last() == Some(&"") {
            body.pop();
        }
        body
    }
}
