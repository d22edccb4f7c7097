//! Works out what the frames of one code object have to do with templates and hand-offs.

use std::sync::Arc;

use perfx_common::python::ReadMemory as _;
use perfx_results::model::breakdown::{Place, TEMPLATE_FUNCTION};

use crate::cpython::expression::{Expression, Step};
use crate::cpython::frameworks::{self, Handoff};
use crate::cpython::objects::{Heap, Object, SourceMap};

const MAX_LINE_MAP_CHARACTERS: u64 = 1 << 20;
/// Python 3.12 and 3.13 push frames with these file names for their own use.
const INTERPRETER_FILES: [&str; 2] = ["<shim>", "__init__"];

/// An expression whose variable has been looked up in one code object.
pub struct BoundExpression {
    offset: u32,
    steps: Vec<Step>,
}

impl BoundExpression {
    fn new(heap: &Heap, code: Object, text: &str) -> Option<Self> {
        let Expression { variable, steps } = text.parse().ok()?;
        Some(Self { offset: heap.variable_offset(code, &variable)?, steps })
    }

    pub fn evaluate(&self, heap: &Heap, frame: u64) -> Option<Object> {
        heap.follow(heap.variable(frame, self.offset)?, &self.steps)
    }
}

/// A line of a template, and the line of the compiled code at which it begins.
#[derive(Clone, Copy)]
pub struct MappedLine {
    template: u32,
    compiled: u32,
}

/// The variants for hand-offs are those of [`Handoff`].
pub enum Role {
    Plain,
    /// The interpreter runs the code for its own use, so stacks leave it out.
    Hidden,
    TemplateNode {
        file: BoundExpression,
        line: BoundExpression,
    },
    CompiledTemplate {
        file: Arc<str>,
        source: SourceMap,
        lines: Vec<MappedLine>,
    },
    ToTasks(BoundExpression),
    ToThread(BoundExpression),
    Worker(Vec<BoundExpression>),
    ToLoop,
}

/// What has been read of one code object.
pub struct KnownCode {
    /// The hash that tells apart the code objects that have lain at one address.
    pub identity: u32,
    /// The number of local, cell and free variables. It is zero before 3.11, where it is not needed.
    pub variable_count: u32,
    pub role: Role,
}

impl KnownCode {
    /// Reads the code that the frame at the address `frame` runs.
    pub fn read(heap: &Heap, frame: u64, code: Object, identity: u32) -> Option<Self> {
        if !heap.is_a(code, "code") {
            return None;
        }
        let layout = heap.layout;
        let file = heap.string(heap.field(code, layout.code.file)?)?;
        let name = heap.string(heap.field(code, layout.code.name)?)?;
        let variable_count = match &layout.data_stack {
            Some(stack) => heap.memory.int(code.0, stack.code_local_count)?.cast_unsigned(),
            None => 0,
        };
        let role = find_role(heap, frame, code, &file, &name).unwrap_or(Role::Plain);
        // A role that is missing only because the budget ran out must not be remembered.
        (!heap.memory.is_exhausted()).then_some(Self { identity, variable_count, role })
    }

    /// Returns about how many bytes of memory this takes.
    pub fn size(&self) -> usize {
        size_of::<Self>()
            + match &self.role {
                Role::CompiledTemplate { source, lines, .. } => source.size() + size_of_val(&lines[..]),
                _ => 0,
            }
    }

    /// Returns the line of a template that a frame of this code is rendering.
    pub fn template(&self, heap: &Heap, frame: u64, instruction: u32) -> Option<Place> {
        let (file, line) = match &self.role {
            Role::TemplateNode { file, line } => {
                let line = heap.integer(line.evaluate(heap, frame)?)?;
                (heap.string(file.evaluate(heap, frame)?)?.into(), u32::try_from(line).ok()?)
            }
            Role::CompiledTemplate { file, source, lines } => {
                // In a free-threaded build, a newer thread runs a copy of the instructions that `source` lacks.
                let read_again = || heap.source(heap.frame_code(frame)?)?.line(instruction);
                let compiled = source.line(instruction).or_else(read_again)?;
                let mapped = lines.iter().rfind(|mapped| mapped.compiled <= compiled);
                (Arc::clone(file), mapped.map_or(1, |mapped| mapped.template))
            }
            _ => return None,
        };
        Some(Place { function: TEMPLATE_FUNCTION.into(), file, line })
    }
}

fn find_role(heap: &Heap, frame: u64, code: Object, file: &str, name: &str) -> Option<Role> {
    let bind = |text: &str| BoundExpression::new(heap, code, text);
    if INTERPRETER_FILES.contains(&file) {
        return Some(Role::Hidden);
    }
    if frameworks::is_node_renderer(file, name) {
        return Some(Role::TemplateNode {
            file: bind(frameworks::NODE_FILE)?,
            line: bind(frameworks::NODE_LINE)?,
        });
    }
    if frameworks::is_compiled_template(file, name) {
        let globals = heap.field(Object(frame), heap.layout.frame.globals)?;
        let map = heap.dict_item(globals, frameworks::LINE_MAP_GLOBAL)?;
        let lines = parse_line_map(&heap.string_cut_at(map, MAX_LINE_MAP_CHARACTERS)?);
        return Some(Role::CompiledTemplate { file: file.into(), source: heap.source(code)?, lines });
    }
    Some(match Handoff::of(file, name)? {
        Handoff::ToTasks(tasks) => Role::ToTasks(bind(tasks)?),
        Handoff::ToThread(job) => Role::ToThread(bind(job)?),
        Handoff::Worker(jobs) => Role::Worker(jobs.iter().copied().filter_map(bind).collect()),
        Handoff::ToLoop => Role::ToLoop,
    })
}

fn parse_line_map(text: &str) -> Vec<MappedLine> {
    let parse_pair = |pair: &str| {
        let (template, compiled) = pair.split_once('=')?;
        Some(MappedLine { template: template.parse().ok()?, compiled: compiled.parse().ok()? })
    };
    text.split('&').filter_map(parse_pair).collect()
}
