//! Reads code objects.

use std::collections::HashSet;
use std::ops::Range;

use perfx_common::python::Memory as _;

use super::heap::{Heap, MAX_TUPLE_ITEMS, Object};

/// Code flags, as the `inspect` module documents them.
const OPTIMIZED: i32 = 0x1;
const NESTED: i32 = 0x10;
const GENERATOR: i32 = 0x20;
const VARARGS: i32 = 0x4;
const COROUTINE: i32 = 0x80;
const ASYNC_GENERATOR: i32 = 0x200;
const MAX_DEFINITIONS: usize = 20_000;
const MAX_NAME_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Function,
    Generator,
    Coroutine,
    AsyncGenerator,
    ClassBody,
}

impl Kind {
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

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Code {
    pub address: u64,
    pub name: String,
    pub file: String,
    /// That of the first decorator, if there is one.
    pub line: u32,
    pub kind: Kind,
    /// It is defined inside a function, at any depth.
    pub is_nested: bool,
    /// It takes `*args`, as a wrapper that passes its arguments on does.
    pub is_variadic: bool,
    /// Its reference count is never written.
    pub is_immortal: bool,
    pub bytecode: Range<u64>,
    /// Zero where frames are on the heap.
    pub frame_size: u64,
    /// The instruction with which the body begins.
    pub first_step: u64,
}

impl Code {
    /// A comprehension, a generator expression or one of the compiler's own scopes.
    pub fn is_implicit(&self) -> bool {
        self.name == "__annotate__"
            || self.name.starts_with('<') && !self.is_lambda() && self.name != "<module>"
    }

    /// It was compiled from a string, and has no file.
    pub fn is_generated(&self) -> bool {
        self.file.starts_with('<') && !self.file.starts_with("<frozen ")
    }

    pub fn is_lambda(&self) -> bool {
        self.name == "<lambda>"
    }
}

impl Heap<'_> {
    pub fn code(&self, object: Object) -> Option<Code> {
        if !self.is_a(object, "code") {
            return None;
        }
        let (memory, layout) = (&self.memory, self.layout);
        // A freed object has the allocator's link in place of its count.
        let is_count = |word: &u64| *word as u32 != 0 && (word >> 32) as u16 == 0;
        let refcount =
            if layout.is_free_threaded { 1 } else { memory.word(object.0, 0).filter(is_count)? as i32 };
        let flags = memory.int(object.0, layout.code.flags)?;
        let kinds = [
            (GENERATOR, Kind::Generator),
            (COROUTINE, Kind::Coroutine),
            (ASYNC_GENERATOR, Kind::AsyncGenerator),
        ];
        let plain = if flags & OPTIMIZED == 0 { Kind::ClassBody } else { Kind::Function };

        let (start, bytes, frame_size, preamble) = if let Some(stack) = &layout.data_stack {
            let count = |offset| memory.int(object.0, offset).map(|count| u64::from(count.cast_unsigned()));
            let slots = count(stack.code_local_count)? + count(stack.code_stack_size)?;
            let start = object.0.wrapping_add(layout.code.bytecode.into());
            (
                start,
                2 * count(layout.object.length)?,
                u64::from(stack.locals) + 8 * slots,
                2 * count(stack.code_first_step)?,
            )
        } else {
            let bytes = self.field(object, layout.code.bytecode)?;
            let start = bytes.0.wrapping_add(layout.object.bytes_data.into());
            (start, memory.word(bytes.0, layout.object.length)?, 0, 0)
        };
        Some(Code {
            address: object.0,
            name: self.text(self.field(object, layout.code.name)?)?,
            file: self.text(self.field(object, layout.code.file)?)?,
            line: memory.int(object.0, layout.code.line)?.cast_unsigned(),
            kind: kinds.into_iter().find(|(flag, _)| flags & flag != 0).map_or(plain, |(_, kind)| kind),
            is_nested: flags & NESTED != 0 && !self.is_nested_only_in_type_parameters(object),
            is_variadic: flags & VARARGS != 0,
            is_immortal: refcount < 0,
            bytecode: start..start.wrapping_add(bytes),
            frame_size,
            first_step: start.wrapping_add(preamble),
        })
    }

    /// The compiler marks a generic function as nested, since its type parameters have a scope of their own.
    fn is_nested_only_in_type_parameters(&self, code: Object) -> bool {
        let qualified =
            self.layout.code.qualified_name.and_then(|offset| self.text(self.field(code, offset)?));
        qualified.is_some_and(|name| !name.contains('<'))
    }

    pub fn globals_of(&self, function: Object) -> Option<Object> {
        self.field(function, self.layout.function.globals)
    }

    pub fn code_of(&self, function: Object) -> Option<Code> {
        self.is_a(function, "function")
            .then(|| self.code(self.field(function, self.layout.function.code)?))?
    }

    /// The `__name__` in a function's globals; empty if there is none.
    pub fn module_of(&self, function: Object) -> String {
        let globals = self.globals_of(function);
        globals.and_then(|globals| self.text(self.item(globals, "__name__")?)).unwrap_or_default()
    }

    /// All that `code` defines, at any depth, with the names by which a selector reaches them.
    pub fn definitions(&self, code: &Code) -> Vec<(String, Code)> {
        let mut found: Vec<(String, Code)> = Vec::new();
        let (mut parent, mut next) = (Some((String::new(), code.clone())), 0);
        while let Some((prefix, outer)) = parent.filter(|_| found.len() < MAX_DEFINITIONS) {
            let named = self.nested(&outer).into_iter().filter(|inner| !inner.is_implicit());
            let named = named.map(|inner| (format!("{prefix}{}", inner.name), inner));
            found.extend(named.filter(|(name, _)| name.len() <= MAX_NAME_BYTES));
            parent = found.get(next).map(|(name, inner)| (format!("{name}."), inner.clone()));
            next += 1;
        }
        found
    }

    /// The names that the `from ... import` statements of `code` may bind, with `*` for all.
    pub fn imported_names(&self, code: &Code) -> HashSet<String> {
        let constants = self.tuple_in(Object(code.address), self.layout.code.constants);
        let lists = constants.into_iter().filter_map(|constant| self.tuple(constant));
        lists.flatten().take(MAX_DEFINITIONS).filter_map(|name| self.text(name)).collect()
    }

    /// The functions and classes that `code` defines.
    pub fn nested(&self, code: &Code) -> Vec<Code> {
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
