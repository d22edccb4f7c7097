//! What the hook engine's helper, its kernel program and perfx say to each other.
//!
//! The helper speaks by running its probe point with six words in registers: an [`action`],
//! the session, and the action's arguments. perfx answers by writing to the [`Mailbox`].
//! The helper compiles this file on its own, so it must use nothing else.

pub const MAX_RULES: usize = 8_192;
pub const MAX_FUNCTIONS: usize = 4_096;
/// A function takes two, so at most half are in use.
pub const PLACE_SLOTS: usize = 4 * MAX_FUNCTIONS;
pub const SIEVE_BYTES: usize = 8_192;
pub const MAX_BLOCKS: usize = 16;
pub const INTERESTS_BYTES: usize = 8_192;
pub const NO_FUNCTION: u16 = u16::MAX;

/// Unless they say otherwise, their arguments are a frame, a function, and the number of garbage
/// collections so far, which spares the kernel a read; `u64::MAX` if that is not known.
pub mod action {
    pub const ENTER: u64 = 0;
    pub const RETURN: u64 = 1;
    pub const RAISE: u64 = 2;
    pub const AWAIT: u64 = 3;
    pub const YIELD: u64 = 4;
    pub const RESUME: u64 = 5;
    /// The frame ended before its body began.
    pub const ABANDON: u64 = 6;
    /// A block is entered, unless it is open already.
    pub const OPEN: u64 = 7;
    /// A block or an abandoned generator ends, if it is open.
    pub const CLOSE: u64 = 8;
    pub const CLOSE_RAISING: u64 = 9;
    /// A generator was closed at some time after its last step.
    pub const CLOSE_EARLIER: u64 = 10;
    /// The arguments are the greenlet that the thread leaves, and the one that it enters.
    pub const SWITCH: u64 = 11;
    /// The arguments are a [`super::question`], a serial number and the question's own.
    pub const ASK: u64 = 12;
    /// The same as [`SWITCH`], from a greenlet to one whose parent it is.
    pub const SWITCH_TO_CHILD: u64 = 13;
}

/// The helper waits for an answer to each, except those from `READY` on.
pub mod question {
    /// It has been started, or prodded.
    pub const HELLO: u64 = 0;
    /// A module's code and its globals.
    pub const MODULE_BEGINS: u64 = 1;
    /// The same, for code that is not to be rewritten.
    pub const FINAL_MODULE_BEGINS: u64 = 2;
    /// The same, for code with [`super::flag::ASK_AT_END`].
    pub const ENDED: u64 = 3;
    /// Code with a name of interest is about to run for the first time.
    pub const FIRST_CALL: u64 = 4;
    pub const FORKED: u64 = 5;
    /// 3.11: the main thread's stack is about to grow, so [`super::Mailbox::main_stack`] must be up to date.
    pub const STACK_LIMIT: u64 = 6;
    /// It has acted on the answer to `HELLO`.
    pub const READY: u64 = 7;
    /// A block, and a [`super::verdict`].
    pub const BLOCK: u64 = 8;
    /// From now on it lets calls go unseen, to keep the C stack from overflowing.
    pub const STACK_LOW: u64 = 9;
    /// A function, of whose code it has found a copy.
    pub const COPY: u64 = 10;
    /// It sees every call again, after `STACK_LOW`.
    pub const STACK_RECOVERED: u64 = 11;
    /// It has given its `sys.monitoring` tool id to the program, and sees no more calls.
    pub const TOOL_ID_LOST: u64 = 12;
    /// As `STACK_LOW`, but calls have gone unseen since some earlier moment.
    pub const MISSED_EARLIER: u64 = 13;
}

/// Where a function was written, which is the same for every copy of its code.
pub mod place {
    const MOST_SLOTS_TRIED: usize = 64;

    fn mix<'a>(bytes: impl Iterator<Item = &'a u8>) -> u64 {
        let hash = bytes.fold(u64::MAX, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
        hash ^ hash << 32
    }

    /// Leaves the low sixteen bits free for the function's number. An earlier session's never match.
    pub fn hash(session: u32, name: &[u8], file: &[u8], line: u32) -> u64 {
        let numbers = (u64::from(session) << 32 | u64::from(line)).to_le_bytes();
        mix(numbers.iter().chain(name).chain(&[0]).chain(file)) & !0xffff
    }

    pub fn hash_module(name: &[u8]) -> u64 {
        // multiprocessing runs the script under this name in the workers that it spawns.
        mix(if name == b"__mp_main__" { b"__main__" } else { name }.iter())
    }

    /// Where a hash may be in [`super::Mailbox::places`]: in the first of these that was free.
    pub fn slots(hash: u64) -> impl Iterator<Item = usize> {
        (0..MOST_SLOTS_TRIED).map(move |step| ((hash >> 32) as usize + step) % super::PLACE_SLOTS)
    }

    /// A byte of [`super::Mailbox::sieve`], and a bit in it. The name's length is in characters.
    #[inline]
    pub fn in_sieve(line: u32, name_length: usize) -> (usize, u8) {
        let index = (line as usize).wrapping_mul(61).wrapping_add(name_length);
        (index / 8 % super::SIEVE_BYTES, 1 << (index % 8))
    }
}

/// What came of rewriting a module for a block. `blocks.py` has the same numbers.
pub mod verdict {
    pub const TIMED: u64 = 0;
    pub const NO_CODE: u64 = 1;
    pub const PART_OF_A_STATEMENT: u64 = 2;
    pub const SOURCE_DIFFERS: u64 = 3;
}

/// The first byte of each line in [`Mailbox::interests`].
pub mod interest {
    /// Modules whose names begin with this, or with whose names this begins.
    pub const MODULE: u8 = b'm';
    /// Modules whose files' names end with this.
    pub const FILE: u8 = b'f';
    /// Functions of this name.
    pub const NAME: u8 = b'n';
}

/// The bits of [`Rule::flags`].
pub mod flag {
    pub const ASK_AT_END: u16 = 1;
    /// Before 3.12: a module to compile again, with markers around its blocks.
    pub const REWRITE: u16 = 2;
    /// Such a marker: [`super::Rule::detail`] is its action.
    pub const MARKER: u16 = 4;
    /// 3.11: a `__getitem__`. The detail is its function object, if that is known.
    pub const SUBSCRIPT: u16 = 8;
    /// The helper has made the rule, for a copy, and does not hold it.
    pub const COPY: u16 = 16;
}

/// What to do about one code object. A rule with nothing in it stops further questions.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rule {
    pub code: u64,
    pub detail: u64,
    /// The helper's own: what each instruction means for the blocks.
    pub edges: u64,
    /// A bit for each block that the code holds.
    pub blocks: u32,
    pub function: u16,
    pub flags: u16,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Block {
    pub first_line: u32,
    pub last_line: u32,
    pub function: u32,
}

/// All that the helper knows of the interpreter's layout comes from perfx, which has checked it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Settings {
    pub minor: u32,
    /// Non-zero if a forked child must wait until perfx has put uprobes in it.
    pub asks_after_fork: u32,
    pub object_class: u32,
    pub class_name: u32,
    pub class_finalizer: u32,
    pub thread_frame: u32,
    pub thread_has_cframe: u32,
    pub cframe_frame: u32,
    pub frame_code: u32,
    pub frame_globals: u32,
    pub frame_locals: u32,
    pub frame_function: u32,
    pub frame_instruction: u32,
    pub frame_owner: u32,
    pub code_flags: u32,
    pub code_name: u32,
    pub code_file: u32,
    pub code_line: u32,
    pub code_bytecode: u32,
    pub code_first_step: u32,
    pub function_version: u32,
    pub generator_frame: u32,
    pub generator_state: u32,
    pub finished_state: u32,
    pub return_opcode: u32,
    pub string_length: u32,
    /// In the interpreter, each generation's count of collections. Zero if they are kept elsewhere.
    pub collections: [u32; 3],
    /// A block comes before those inside it.
    pub blocks: [Block; MAX_BLOCKS],
}

/// The values of [`Report::status`].
pub mod status {
    pub const FINE: u32 = 0;
    /// Other tools hold both spare tool ids of `sys.monitoring`. The message names them.
    pub const NO_TOOL_ID: u32 = 1;
    pub const EVALUATOR_TAKEN: u32 = 2;
    /// A call into Python failed. The message is the exception.
    pub const FAILED: u32 = 3;
}

/// Written by the helper.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Report {
    /// The session that it serves; zero once it has removed itself.
    pub installed: u32,
    pub status: u32,
    /// Non-zero while it waits for an answer, or acts on one.
    pub is_busy: u32,
    pub held_count: u32,
    /// Before 3.12: its frame evaluator.
    pub evaluator: u64,
    /// 3.11: how often it has taken its evaluator out or put it back. The number is odd while it is out.
    pub evaluator_changes: u64,
    pub message: [u8; 120],
}

#[repr(C)]
pub struct Mailbox {
    /// Zero tells the helper to remove itself.
    pub session: u32,
    /// Non-zero while the overhead guard wants no traps. See also [`Mailbox::AWAY`].
    pub is_paused: u32,
    /// Non-zero once greenlet is imported.
    pub has_greenlets: u32,
    /// The serial number of the question that was answered last. Written after the answer.
    pub answered: u32,
    pub offered_count: u32,
    pub settings: Settings,
    pub report: Report,
    /// The top of the main thread's stack, and the size to which it can grow.
    pub main_stack: [u64; 2],
    /// Rules out nearly all code that is at none of the places.
    pub sieve: [u8; SIEVE_BYTES],
    /// For each traced function: the hash of its module, and that of its [`place`] with its number.
    /// perfx only adds to it, so the helper can read it at any time.
    pub places: [[u64; 2]; PLACE_SLOTS],
    /// Lines that end with NUL; an empty one ends the list.
    pub interests: [u8; INTERESTS_BYTES],
    /// The answer. The code is alive only as long as the helper keeps the GIL.
    pub offered: [Rule; MAX_RULES],
    /// The rules in force, which only the helper writes. Each holds a reference to its code.
    pub held: [Rule; MAX_RULES],
}

impl Mailbox {
    /// In `is_paused` while perfx is suspended, and would answer no question.
    pub const AWAY: u32 = 2;
}
