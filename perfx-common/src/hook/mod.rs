//! The protocol between the hook engine's helper and perfx.
//!
//! The two share three things:
//! - The helper writes its events and its requests to a ring, which `ring` defines.
//! - perfx answers in the [`Mailbox`], which lies in the target's private memory.
//! - The [`Lease`] tells the helper that perfx is running, and lets the helper wake perfx.
//!
//! The helper compiles this module too, so it must not use any other module or crate.

pub mod expressions;
mod threads;

pub use self::threads::*;

pub const MAX_RULES: usize = 8_192;
pub const MAX_FUNCTIONS: usize = 4_096;
/// A *callee* is a function that is timed because a traced one calls it. Each helper numbers its own callees,
/// from this id on.
pub const FIRST_CALLEE: u16 = MAX_FUNCTIONS as u16;
pub const MAX_CALLEES: usize = 12_288;
/// The number of ids that a token can have.
pub const MAX_IDS: usize = MAX_FUNCTIONS + MAX_CALLEES;
/// The size of [`Mailbox::locations`]. A function takes two slots, one for its real file name and one for
/// the name that a pickled copy has. So at most half of the slots are in use.
pub const LOCATION_SLOTS: usize = 4 * MAX_FUNCTIONS;
pub const PREFILTER_BYTES: usize = 8_192;
pub const MAX_BLOCKS: usize = 16;
pub const INTERESTS_BYTES: usize = 8_192;
/// The value of [`CodeRule::function`] for code whose calls are not reported.
pub const NO_FUNCTION: u16 = u16::MAX;

/// The size of an event's text, such as the id of a pytest test, beyond which it is cut short.
pub const TEXT_BYTES: usize = 1_024;
/// The same for [`action::VALUE`], whose text has a token and then the value.
pub const VALUE_BYTES: usize = 8 + 4 * expressions::MAX_VALUE_CHARACTERS;
/// The name of the [`Lease`]'s file, which lies beside the helper's.
pub const LEASE_FILE: &str = "lease";
pub const PATH_BYTES: usize = 64;

/// A file in one of these folders belongs to an installed package.
pub const PACKAGE_FOLDERS: [&str; 2] = ["/site-packages/", "/dist-packages/"];
/// So does a file in a folder whose name begins like this, where PyTorch keeps the code that it generates.
pub const GENERATED_FOLDER: &str = "/torchinductor_";
/// Any other file in one of these folders belongs to the standard library.
pub const STANDARD_FOLDERS: [&str; 2] = ["/lib/python3.", "/lib64/python3."];

/// What an event in the ring says.
///
/// Unless an action says otherwise, the event's subject is the token of a call, and no argument follows it.
pub mod action {
    pub const ENTER: u8 = 0;
    pub const RETURN: u8 = 1;
    pub const RAISE: u8 = 2;
    /// One argument follows, with the frame's code object and its latest instruction.
    pub const AWAIT: u8 = 3;
    pub const YIELD: u8 = 4;
    pub const RESUME: u8 = 5;
    /// The frame ended before its body began, so it is not reported as a call.
    pub const ABANDON: u8 = 6;
    /// Control enters a block of lines. The helper records that as [`ENTER`], unless the block is open.
    pub const OPEN: u8 = 7;
    /// A block ends, or an unfinished generator is freed. It is not a loss if no call is open.
    pub const CLOSE: u8 = 8;
    /// This is like [`CLOSE`], but an exception is the cause.
    pub const CLOSE_RAISING: u8 = 9;
    /// A generator was closed at some unknown time after its last step.
    pub const CLOSE_EARLIER: u8 = 10;
    /// The thread leaves the greenlet that is the subject. One argument follows, with the one that it enters.
    pub const SWITCH: u8 = 11;
    /// This is like [`SWITCH`], but the greenlet that the thread enters is a child of the one that it leaves.
    pub const SWITCH_TO_CHILD: u8 = 12;
    /// The lane's later events are those of the thread whose id is the subject.
    pub const THREAD: u8 = 13;
    /// The subject is the thread's CPU time in nanoseconds.
    pub const CPU_TIME: u8 = 14;
    /// pytest begins or ends a test. The event has *text*, which is the test's id. Text follows in arguments
    /// of 16 bytes each, and the low 16 bits of the subject are its length. The other bits are the *detail*.
    pub const TEST: u8 = 15;
    /// The helper has paused, and will record no end of the calls that are in progress.
    pub const GAP: u8 = 16;
    /// This is like [`GAP`], but the cause is that the ring had no room for an event of an admitted call.
    pub const OVERFLOW: u8 = 17;
    /// A value of a call that has just started or is about to end. The event has text, and its detail is a
    /// [`crate::hook::expressions::ValueHeader`].
    pub const VALUE: u8 = 18;
    /// A callee is about to be used. The text is its module, its name and its file, with NUL between them. The
    /// detail has its id in the low 16 bits, then a bit that says whether it is the user's own, and then its line.
    pub const CALLEE: u8 = 19;
    /// The callee whose id is the subject has been switched off for good.
    pub const CALLEE_OFF: u8 = 20;
    /// The thread makes a query of SQLite. The subject is a hash of its stack, which a [`QUERY_STACK`] has defined.
    pub const QUERY: u8 = 21;
    /// The text is a stack for [`QUERY`]: the code object and the instruction of each frame, the innermost first.
    /// The detail is the stack's hash.
    pub const QUERY_STACK: u8 = 22;
}

/// The values of [`HelperSettings::callees`].
pub mod callee_mode {
    pub const NONE: u32 = 0;
    /// A callee whose calls are short is switched off.
    pub const AUTO: u32 = 1;
    /// Such a callee is switched off only if perfx cannot keep up, or the overhead guard asks for that.
    pub const ALL: u32 = 2;
}

/// What the helper can send to perfx. The helper waits for a response to each request whose number is
/// lower than [`request::FIRST_NOTIFICATION`]. The others are only notifications.
pub mod request {
    /// The helper has been loaded or called again, and asks what it should do. It may have no ring yet, so
    /// this request and the next are in [`super::HelperState`].
    pub const HELLO: u64 = 0;
    /// The helper has mapped an arena, which perfx is to map too. The arguments are its address and, if it
    /// is a `memfd`, its descriptor.
    pub const MAPPED: u64 = 1;
    /// A module is about to run. The arguments are its code and its globals.
    pub const MODULE_BEGINS: u64 = 2;
    /// This is like [`MODULE_BEGINS`], but the module's code can no longer be rewritten.
    pub const FINAL_MODULE_BEGINS: u64 = 3;
    /// Code that has [`super::flag::ASK_AT_END`] has ended. The arguments are the code and its globals.
    pub const ENDED: u64 = 4;
    /// A function with a name of interest is about to run for the first time. The arguments are its code
    /// and its globals.
    pub const FIRST_CALL: u64 = 5;
    /// The process is a forked child, which waits until its uprobes are in place.
    pub const FORKED: u64 = 6;
    /// On 3.11, the main thread's stack is about to grow, so [`super::Mailbox::main_stack`] must be brought
    /// up to date.
    pub const STACK_LIMIT: u64 = 7;
    pub const FIRST_NOTIFICATION: u64 = BLOCK;
    /// The helper has tried to put markers around a block. The arguments are the block's index and a
    /// [`super::rewrite_result`].
    pub const BLOCK: u64 = 8;
    /// From now on the helper misses some calls, in order to keep the C stack from overflowing.
    pub const STACK_LOW: u64 = 9;
    /// The helper has found a copy of a traced function's code. The argument is the function id.
    pub const COPY: u64 = 10;
    /// The helper sees every call again, after [`STACK_LOW`] or [`MISSED_EARLIER`].
    pub const STACK_RECOVERED: u64 = 11;
    /// The helper has given its `sys.monitoring` tool id to the program, and sees no more calls.
    pub const TOOL_ID_LOST: u64 = 12;
    /// This is like [`STACK_LOW`], but calls have already been missed since some earlier moment.
    pub const MISSED_EARLIER: u64 = 13;
    /// The lease has run out, so the helper has paused until perfx arms it again. This must never be dropped,
    /// so it has a field of its own in the ring.
    pub const LEASE_EXPIRED: u64 = 14;
}

/// The ways in which the helper can get the memory for an arena.
pub mod arena_source {
    /// The helper makes a `memfd`, which perfx opens through `/proc/PID/fd`.
    pub const MEMFD: u32 = 0;
    /// The helper maps anonymous memory, which perfx opens through `/proc/PID/map_files`.
    pub const ANONYMOUS: u32 = 1;
    /// The helper opens [`super::Mailbox::arena_path`], which leads to a `memfd` of perfx's.
    pub const PATH: u32 = 2;
}

/// The contents of a file that only perfx writes, and that each helper maps.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Lease {
    /// A robust futex that one of perfx's threads holds. When that thread ends, for whatever reason, the
    /// kernel clears the thread's id from this word.
    pub holder: u32,
    /// A futex on which that thread waits. A helper wakes it to get perfx's attention.
    pub doorbell: u32,
    /// The time in ticks after which the helper pauses.
    pub deadline: u64,
    /// The id that tells this trace from earlier ones. It is never zero.
    pub session: u32,
    /// The number that tells this lease from the trace's others.
    pub number: u32,
}

impl Lease {
    /// The bits of `holder` that hold the thread's id.
    pub const HOLDER_MASK: u32 = 0x3fff_ffff;
}

/// The helper's hash table of the calls that it has admitted and that have not ended.
///
/// An entry is a call's token, whose low bits are free because a frame is aligned, or zero.
pub mod admitted {
    pub const ENTRIES: usize = 1 << 17;
    /// A call's entry is one of this many, from [`first_entry`] on.
    pub const WINDOW: usize = 32;
    /// This bit of an entry says that the call takes traps.
    pub const TRAPS: u64 = 1;

    #[inline]
    pub fn first_entry(token: u64) -> usize {
        (token.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 47) as usize % ENTRIES
    }
}

/// Hashes a function's source location. Every copy of the function's code has the same location, so the
/// helper recognises copies by these hashes.
pub mod location {

    const MAX_SLOTS_SEARCHED: usize = 64;

    fn mix<'a>(bytes: impl Iterator<Item = &'a u8>) -> u64 {
        let hash = bytes.fold(u64::MAX, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
        hash ^ hash << 32
    }

    /// Hashes a function's name, file and first line. The low 16 bits are left free for the function id.
    /// The session id is mixed in, so that the entries of an earlier session never match.
    pub fn hash(session: u32, name: &[u8], file: &[u8], line: u32) -> u64 {
        let numbers = (u64::from(session) << 32 | u64::from(line)).to_le_bytes();
        mix(numbers.iter().chain(name).chain(&[0]).chain(file)) & !0xffff
    }

    pub fn hash_module(name: &[u8]) -> u64 {
        // multiprocessing runs the script under this name in the workers that it spawns.
        mix(if name == b"__mp_main__" { b"__main__" } else { name }.iter())
    }

    /// Returns the slots of [`super::Mailbox::locations`] that may hold `hash`. An entry goes into the first
    /// of them that is free.
    pub fn slots(hash: u64) -> impl Iterator<Item = usize> {
        (0..MAX_SLOTS_SEARCHED).map(move |step| ((hash >> 32) as usize + step) % super::LOCATION_SLOTS)
    }

    /// Returns a function's bit in [`super::Mailbox::prefilter`], as the index of a byte and a mask.
    /// `name_length` is in characters.
    #[inline]
    pub fn prefilter_bit(line: u32, name_length: usize) -> (usize, u8) {
        let index = (line as usize).wrapping_mul(61).wrapping_add(name_length);
        (index / 8 % super::PREFILTER_BYTES, 1 << (index % 8))
    }
}

/// The results of rewriting a module to time a block. The helper's `rewrite.py` has the same numbers.
pub mod rewrite_result {
    pub const TIMED: u64 = 0;
    /// The block's lines hold no statement.
    pub const NO_CODE: u64 = 1;
    /// The block's lines cut through a statement.
    pub const PART_OF_A_STATEMENT: u64 = 2;
    /// The source file does not compile to the code that is running.
    pub const SOURCE_DIFFERS: u64 = 3;
}

/// The first byte of each entry in [`Mailbox::interests`], which says how the entry's text is matched.
pub mod interest {
    /// The entry matches a module whose name begins with the text, and each package that contains such a
    /// module.
    pub const MODULE: u8 = b'm';
    /// The entry matches a module whose file name ends with the text.
    pub const FILE: u8 = b'f';
    /// The entry matches a function whose name is the text.
    pub const NAME: u8 = b'n';
}

/// The bits of [`CodeRule::flags`].
pub mod flag {
    /// The helper sends [`super::request::ENDED`] when the code ends.
    pub const ASK_AT_END: u16 = 1;
    /// Before 3.12, the code is a module that must be compiled again, with markers around its blocks.
    pub const REWRITE: u16 = 2;
    /// The code is a marker (an empty lambda that is called where a block opens or closes), and
    /// [`super::CodeRule::detail`] is the action that it stands for.
    pub const MARKER: u16 = 4;
    /// On 3.11, the code is a `__getitem__`. [`super::CodeRule::detail`] is its function object, or zero if
    /// that is not known.
    pub const SUBSCRIPT: u16 = 8;
    /// The helper made this rule itself, for a copy of traced code, and does not store it.
    pub const COPY: u16 = 16;
    /// From 3.12, the helper has switched some of the code's events off, because its calls are not admitted.
    pub const SWITCHED_OFF: u16 = 32;
    /// The code has a plan in [`super::Mailbox::expressions`].
    pub const HAS_EXPRESSIONS: u16 = 64;
}

/// What the helper does about one code object. A rule with no function, block or flag only stops further
/// requests about the code.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CodeRule {
    /// The address of the code object.
    pub code: u64,
    /// An argument for [`flag::MARKER`] or [`flag::SUBSCRIPT`].
    pub detail: u64,
    /// A `bytes` object that says which blocks open or close at each instruction. Only the helper sets it.
    pub edges: u64,
    /// A mask with a bit for each block that lies in the code.
    pub blocks: u32,
    /// The function id under which calls of the code are reported, or [`NO_FUNCTION`].
    pub function: u16,
    pub flags: u16,
}

impl CodeRule {
    /// Returns whether the code's calls, or a block in it, are reported.
    #[inline]
    pub fn is_timed(&self) -> bool {
        self.function != NO_FUNCTION || self.blocks != 0
    }

    /// Returns whether the rule does more than stop further requests about the code.
    #[inline]
    pub fn has_effect(&self) -> bool {
        self.is_timed() || self.flags != 0
    }
}

/// A range of lines that is timed as if it were a function.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Block {
    pub first_line: u32,
    pub last_line: u32,
    pub function: u32,
}

/// What perfx tells the helper before the helper installs itself.
///
/// Most fields are byte offsets in the interpreter's structures, which perfx has checked. The helper
/// has almost no knowledge of their layout itself.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct HelperSettings {
    /// The minor version of Python, such as 12 for 3.12.
    pub minor: u32,
    /// The process's pid in its own namespace.
    pub pid: u32,
    /// Non-zero if the interpreter has no GIL.
    pub is_free_threaded: u32,
    /// Non-zero if forked children are traced too.
    pub follows_forks: u32,
    /// Non-zero if a forked child must wait until perfx has put uprobes in it.
    pub asks_after_fork: u32,
    /// Non-zero if the helper records which test pytest is running.
    pub follows_tests: u32,
    /// Non-zero if the helper records SQLite's queries.
    pub counts_queries: u32,
    /// Non-zero if a call takes a trap at each event, so that the kernel programs read its use of resources.
    pub takes_traps: u32,
    /// Non-zero if ticks are those of the CPU's own counter. Otherwise they are monotonic nanoseconds.
    pub uses_cpu_counter: u32,
    /// The [`arena_source`].
    pub arena_source: u32,
    /// Non-zero if no seccomp filter could kill the process for a call of `madvise`.
    pub may_advise: u32,
    /// The [`callee_mode`].
    pub callees: u32,
    /// Non-zero if the user's own functions are timed as callees even outside any traced call.
    pub times_own_code: u32,
    pub object_class: u32,
    pub class_flags: u32,
    pub class_name: u32,
    pub class_finalizer: u32,
    pub thread_frame: u32,
    pub thread_has_cframe: u32,
    pub cframe_frame: u32,
    pub frame_code: u32,
    pub frame_previous: u32,
    pub frame_globals: u32,
    pub frame_locals: u32,
    pub frame_function: u32,
    pub frame_instruction: u32,
    pub frame_owner: u32,
    pub code_flags: u32,
    pub code_name: u32,
    /// This is the offset of the plain name if the version has no qualified one.
    pub code_qualified_name: u32,
    pub code_file: u32,
    pub code_line: u32,
    pub code_bytecode: u32,
    pub code_first_step: u32,
    pub code_monitoring_version: u32,
    pub function_version: u32,
    pub generator_frame: u32,
    pub generator_state: u32,
    /// The lowest value at `generator_state` which means that the generator has finished.
    pub finished_state: u32,
    pub return_opcode: u32,
    pub string_length: u32,
    /// The offset, in the interpreter state, of each GC generation's count of collections. All are zero if
    /// this version keeps the counts elsewhere.
    pub collections: [u32; 3],
    /// The selected blocks. A block comes before those that are nested in it.
    pub blocks: [Block; MAX_BLOCKS],
}

/// The values of [`HelperState::status`].
pub mod status {
    pub const OK: u32 = 0;
    /// Other tools hold both spare tool ids of `sys.monitoring`. The message names those tools.
    pub const NO_TOOL_ID: u32 = 1;
    /// Another tool has installed its own frame evaluator.
    pub const EVALUATOR_TAKEN: u32 = 2;
    /// A call into Python failed. The message is the exception.
    pub const FAILED: u32 = 3;
    /// The helper could not map its arena.
    pub const NO_ARENA: u32 = 4;
}

/// The part of the mailbox that the helper writes and perfx reads.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct HelperState {
    /// The id of the session that the helper serves, or zero once it has uninstalled itself.
    pub installed: u32,
    pub status: u32,
    /// Non-zero while the helper waits for a response or acts on one.
    pub is_busy: u32,
    /// The number of rules in [`Mailbox::rules`].
    pub rule_count: u32,
    /// The address at which the [`Lease`] is mapped, or zero.
    pub lease: u64,
    /// The index of the process's ring plus one, or zero if it has none.
    pub ring: u64,
    /// How many responses to [`request::HELLO`] the helper has acted on.
    pub finished_hellos: u64,
    /// The serial number of the request in the next two fields, or zero if the helper is not waiting for one.
    pub serial: u64,
    /// [`request::HELLO`] or [`request::MAPPED`].
    pub question: u64,
    pub arguments: [u64; 2],
    /// Before 3.12, the address of the helper's frame evaluator.
    pub evaluator: u64,
    /// On 3.11, how many times the helper has removed its evaluator for a deep recursion or put it back.
    /// The number is odd while the evaluator is removed.
    pub evaluator_changes: u64,
    /// Text that goes with `status`, padded with NUL bytes.
    pub message: [u8; 120],
}

/// The memory that the helper shares with perfx, which reads and writes it through `/proc/PID/mem`.
#[repr(C)]
pub struct Mailbox {
    /// The id of the session that wants the helper. Zero tells the helper to uninstall itself.
    pub session: u32,
    /// Non-zero while no call is to be recorded. See also [`Mailbox::PERFX_SUSPENDED`].
    pub is_paused: u32,
    /// Non-zero once the program has imported greenlet.
    pub has_greenlets: u32,
    /// The number of rules in `response`.
    pub response_count: u32,
    /// The serial number of the request that was answered last. perfx writes it after the response.
    pub answered: u64,
    /// The number by which perfx knows the arena. Only perfx uses it.
    pub arena_number: u64,
    /// What to subtract from the process's monotonic clock to get perfx's.
    pub clock_offset_ns: u64,
    /// The helper reads a thread's CPU clock at an event that comes more than this many ticks after the
    /// thread's last one.
    pub cpu_reading_ticks: u64,
    /// A callee is short if its calls take fewer ticks than this on average.
    pub short_callee_ticks: u64,
    /// The path of the [`Lease`]'s file. If it is empty, the file is beside the helper's.
    pub lease_path: [u8; PATH_BYTES],
    /// The file to open for [`arena_source::PATH`].
    pub arena_path: [u8; PATH_BYTES],
    pub settings: HelperSettings,
    pub state: HelperState,
    /// The top of the main thread's stack, and the size to which that stack can grow.
    pub main_stack: [u64; 2],
    /// A bitmap for skipping the search of `locations`. Code whose [`location::prefilter_bit`] is clear is
    /// not in that table, and the bit is clear for nearly all untraced code.
    pub prefilter: [u8; PREFILTER_BYTES],
    /// A hash table of the traced functions' locations. An entry's first word is the hash of the function's
    /// module. Its second is the [`location::hash`], with the function id in the low 16 bits. perfx
    /// only adds entries, so the helper can read the table at any time.
    pub locations: [[u64; 2]; LOCATION_SLOTS],
    /// The modules, files and functions about which the helper sends requests. Each entry begins with an
    /// [`interest`] and ends with NUL, and an empty entry ends the list.
    pub interests: [u8; INTERESTS_BYTES],
    pub expressions: expressions::Tables,
    /// The rules in the latest response. Their code objects are sure to be alive only for as long as the
    /// helper keeps the GIL.
    pub response: [CodeRule; MAX_RULES],
    /// The rules in force. Only the helper writes them, and each holds a reference to its code.
    pub rules: [CodeRule; MAX_RULES],
    pub threads: ThreadTable,
    /// The table that [`admitted`] describes.
    pub admitted: [u64; admitted::ENTRIES + admitted::WINDOW],
}

impl Mailbox {
    /// The value of `is_paused` while the perfx process is stopped and cannot answer requests.
    pub const PERFX_SUSPENDED: u32 = 2;
    /// The value that the helper itself gives `is_paused` when the lease has run out.
    pub const LEASE_EXPIRED: u32 = 3;
}
