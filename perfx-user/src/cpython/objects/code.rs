//! Reads code objects and function objects.

use std::collections::HashSet;
use std::ops::Range;

use perfx_common::python::ReadMemory as _;

use super::heap::{Heap, MAX_TUPLE_ITEMS, Object};

// These are flags of a code object, as the `inspect` module documents them.
const OPTIMIZED: i32 = 0x1;
const NESTED: i32 = 0x10;
const GENERATOR: i32 = 0x20;
const VARARGS: i32 = 0x4;
const VARKEYWORDS: i32 = 0x8;
const COROUTINE: i32 = 0x80;
const ASYNC_GENERATOR: i32 = 0x200;

const MAX_DEFINITIONS: usize = 20_000;
const MAX_ARGUMENTS: usize = 256;
const MAX_NAME_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CodeKind {
    Function,
    Generator,
    Coroutine,
    AsyncGenerator,
    /// The code of a class statement or of a whole module.
    ClassBody,
}

impl CodeKind {
    fn from_flags(flags: i32) -> Self {
        if flags & GENERATOR != 0 {
            Self::Generator
        } else if flags & COROUTINE != 0 {
            Self::Coroutine
        } else if flags & ASYNC_GENERATOR != 0 {
            Self::AsyncGenerator
        } else if flags & OPTIMIZED != 0 {
            Self::Function
        } else {
            Self::ClassBody
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Function => "function",
            Self::Generator => "generator",
            Self::Coroutine => "coroutine",
            Self::AsyncGenerator => "async generator",
            Self::ClassBody => "class body",
        }
    }
}

/// What perfx has read of one code object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Code {
    pub address: u64,
    pub name: String,
    pub file: String,
    /// The line of the `def`, or of the first decorator if there is one.
    pub line: u32,
    pub kind: CodeKind,
    /// Whether it is defined inside a function, at any depth.
    pub is_nested: bool,
    /// Whether it takes `*args`, as a wrapper that passes its arguments on does.
    pub is_variadic: bool,
    /// Whether it is immortal, so that the interpreter never writes its reference count.
    pub is_immortal: bool,
    /// The addresses of the instructions.
    pub bytecode: Range<u64>,
    /// The bytes that a frame takes on the data stack. It is zero before 3.11, where frames are on the heap.
    pub frame_size: u64,
    /// The address of the instruction with which the body begins.
    pub first_step: u64,
}

impl Code {
    /// Returns whether this is a comprehension, a generator expression or one of the compiler's own scopes.
    pub fn is_implicit(&self) -> bool {
        self.name == "__annotate__"
            || self.name.starts_with('<') && !self.is_lambda() && self.name != "<module>"
    }

    /// Returns whether it was compiled from a string, and so has no file.
    pub fn is_generated(&self) -> bool {
        self.file.starts_with('<') && !self.file.starts_with("<frozen ")
    }

    pub fn is_lambda(&self) -> bool {
        self.name == "<lambda>"
    }
}

impl Heap<'_> {
    /// Reads a code object. Returns `None` for any other object, and for one that has been freed.
    pub fn code(&self, object: Object) -> Option<Code> {
        if !self.is_a(object, "code") {
            return None;
        }
        let memory = &self.memory;
        let layout = self.layout;
        let refcount = if layout.is_free_threaded { 1 } else { self.refcount(object)? };
        let flags = memory.int(object.0, layout.code.flags)?;

        let count = |offset| memory.int(object.0, offset).map(|count| u64::from(count.cast_unsigned()));
        let bytecode;
        let mut frame_size = 0;
        let mut preamble_bytes = 0;
        if let Some(stack) = &layout.data_stack {
            let start = object.0.wrapping_add(layout.code.bytecode.into());
            bytecode = start..start.wrapping_add(2 * count(layout.object.length)?);
            let slots = count(stack.code_local_count)? + count(stack.code_stack_size)?;
            frame_size = u64::from(stack.locals) + 8 * slots;
            preamble_bytes = 2 * count(stack.code_first_step)?;
        } else {
            let bytes = self.field(object, layout.code.bytecode)?;
            let start = bytes.0.wrapping_add(layout.object.bytes_data.into());
            bytecode = start..start.wrapping_add(memory.word(bytes.0, layout.object.length)?);
        }
        Some(Code {
            address: object.0,
            name: self.string(self.field(object, layout.code.name)?)?,
            file: self.string(self.field(object, layout.code.file)?)?,
            line: memory.int(object.0, layout.code.line)?.cast_unsigned(),
            kind: CodeKind::from_flags(flags),
            is_nested: flags & NESTED != 0 && !self.is_nested_only_in_type_parameters(object),
            is_variadic: flags & VARARGS != 0,
            is_immortal: refcount < 0,
            first_step: bytecode.start.wrapping_add(preamble_bytes),
            bytecode,
            frame_size,
        })
    }

    /// Returns the reference count, or `None` for a freed object, which has one of the allocator's pointers
    /// in place of its count.
    fn refcount(&self, object: Object) -> Option<i32> {
        let word = self.memory.word(object.0, 0)?;
        let is_count = word as u32 != 0 && (word >> 32) as u16 == 0;
        is_count.then_some(word as i32)
    }

    /// Returns whether code that has the `NESTED` flag is really not inside any function. The compiler also
    /// sets the flag on a generic function, since its type parameters have a scope of their own.
    fn is_nested_only_in_type_parameters(&self, code: Object) -> bool {
        let qualified =
            self.layout.code.qualified_name.and_then(|offset| self.string(self.field(code, offset)?));
        qualified.is_some_and(|name| !name.contains('<'))
    }

    /// Returns the names of the arguments of `code`, with those of its `*args` and `**kwargs`.
    pub fn arguments(&self, code: Object) -> Vec<String> {
        let layout = &self.layout.code;
        let number = |offset| self.memory.int(code.0, offset).unwrap_or(0).cast_unsigned();
        let variadic = number(layout.flags) & (VARARGS | VARKEYWORDS).cast_unsigned();
        let counts =
            [number(layout.positional_count), number(layout.keyword_only_count), variadic.count_ones()];
        let count: usize = counts.into_iter().map(|count| count as usize).sum();
        let names = self.tuple_in(code, layout.variables).into_iter().take(count.min(MAX_ARGUMENTS));
        names.filter_map(|name| self.string_cut_at(name, MAX_NAME_BYTES as u64)).collect()
    }

    pub fn globals_of(&self, function: Object) -> Option<Object> {
        self.field(function, self.layout.function.globals)
    }

    /// Returns the code of a function, or `None` if the object is no function.
    pub fn code_of(&self, function: Object) -> Option<Code> {
        if !self.is_a(function, "function") {
            return None;
        }
        self.code(self.field(function, self.layout.function.code)?)
    }

    /// Returns the objects in the cells of a function's closure.
    pub fn closure(&self, function: Object) -> Vec<Object> {
        let cells = self.tuple_in(function, self.layout.function.closure);
        cells.into_iter().filter_map(|cell| self.field(cell, self.layout.object.first_field)).collect()
    }

    /// Returns the values of the globals that a function's code names.
    pub fn globals_used_by(&self, function: Object) -> Option<Vec<Object>> {
        let code = self.field(function, self.layout.function.code)?;
        let names: HashSet<Object> = self.tuple_in(code, self.layout.code.names).into_iter().collect();
        let globals = self.dict_entries(self.globals_of(function)?)?;
        // The compiler interns names, so addresses can be compared. But the namespace of generated code is
        // filled by hand and can have keys that are not interned, so all of its values count.
        let takes_all = self.code(code)?.is_generated() && self.find_key(&globals, "__spec__").is_none();
        let used = globals.into_iter().filter(|(key, _)| takes_all || names.contains(key));
        Some(used.map(|(_, value)| value).collect())
    }

    /// Returns the `__name__` in a function's globals, or an empty string if there is none.
    pub fn module_of(&self, function: Object) -> String {
        let globals = self.globals_of(function);
        globals.and_then(|globals| self.string(self.dict_item(globals, "__name__")?)).unwrap_or_default()
    }

    /// Returns all that `code` defines, at any depth, with the dotted paths by which a selector reaches them.
    pub fn definitions(&self, code: &Code) -> Vec<(String, Code)> {
        let children = |prefix: &str, outer: &Code| -> Vec<(String, Code)> {
            let explicit = self.nested_code(outer).into_iter().filter(|inner| !inner.is_implicit());
            let named = explicit.map(|inner| (format!("{prefix}{}", inner.name), inner));
            named.filter(|(path, _)| path.len() <= MAX_NAME_BYTES).collect()
        };
        // The search is breadth-first, and `found` is also its queue.
        let mut found = children("", code);
        let mut next = 0;
        while found.len() < MAX_DEFINITIONS
            && let Some((path, outer)) = found.get(next)
        {
            let inner = children(&format!("{path}."), outer);
            found.extend(inner);
            next += 1;
        }
        found
    }

    /// Returns the names that the `from ... import` statements of `code` may bind, with `*` for all.
    /// Each such statement has its names in a constant tuple.
    pub fn imported_names(&self, code: &Code) -> HashSet<String> {
        let constants = self.tuple_in(Object(code.address), self.layout.code.constants);
        let lists = constants.into_iter().filter_map(|constant| self.tuple(constant));
        lists.flatten().take(MAX_DEFINITIONS).filter_map(|name| self.string(name)).collect()
    }

    /// Returns the code of the functions and classes that `code` defines directly.
    pub fn nested_code(&self, code: &Code) -> Vec<Code> {
        let constants = self.tuple_in(Object(code.address), self.layout.code.constants);
        let inner = constants.into_iter().filter_map(|constant| self.code(constant));
        // A generic function or class is defined inside a scope for its type parameters.
        let through_scope = |code: Code| {
            let Some(name) = code.name.strip_prefix("<generic parameters of ") else { return vec![code] };
            let constants = self.tuple_in(Object(code.address), self.layout.code.constants);
            // The scope also holds the code that evaluates each parameter's bound.
            let inner = constants.into_iter().filter_map(|constant| self.code(constant));
            inner.filter(|inner| name.strip_suffix('>') == Some(&inner.name)).collect()
        };
        inner.flat_map(through_scope).take(MAX_TUPLE_ITEMS as usize).collect()
    }
}
