//! The blocks that have been recorded and are still allocated, and the calls that each is charged to.

use std::cell::RefCell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
use std::sync::{Arc, Mutex};

use foldhash::HashMap;

use crate::sys::lock;

/// The filter has a counter for each 64 bytes of addresses, and repeats every 128 MiB. Neighbouring blocks
/// have neighbouring counters, so that reading one seldom misses the CPU's cache.
const FILTER_SHIFT: u32 = 6;
const FILTER_LENGTH: usize = 1 << 21;

/// Each recorded block is charged to every call that is running on its thread, which would slow deep recursion.
const MAX_RUNNING_CALLS: usize = 256;

/// The bytes that are charged to one call. They change only while `BLOCKS` is locked.
#[derive(Default)]
pub struct Account {
    current: AtomicU64,
    peak: AtomicU64,
    /// A call that ends on another thread cannot take its account out of the first thread's list.
    is_closed: AtomicBool,
}

impl Account {
    pub fn current(&self) -> u64 {
        self.current.load(Relaxed)
    }

    pub fn peak(&self) -> u64 {
        self.peak.load(Relaxed)
    }

    pub fn close(&self) {
        self.is_closed.store(true, Relaxed);
    }

    fn set(&self, bytes: u64) {
        self.current.store(bytes, Relaxed);
        self.peak.store(self.peak().max(bytes), Relaxed);
    }
}

struct Block {
    bytes: u64,
    accounts: Arc<[Arc<Account>]>,
}

/// The accounts of the calls that are running on a thread.
#[derive(Default)]
struct Running {
    accounts: Vec<Arc<Account>>,
    /// A copy of `accounts` for the blocks to share. It is made when the first of them is recorded.
    shared: Option<Arc<[Arc<Account>]>>,
}

thread_local!(static RUNNING: RefCell<Running> = RefCell::default());
static BLOCKS: Mutex<Option<HashMap<usize, Block>>> = Mutex::new(None);
/// The number of recorded blocks at each counter's addresses. A counter that reaches its maximum stays there.
static FILTER: [AtomicU8; FILTER_LENGTH] = [const { AtomicU8::new(0) }; FILTER_LENGTH];

/// Returns `None` while the thread is ending, when its storage is gone.
fn with_running<T>(action: impl FnOnce(&mut Running) -> T) -> Option<T> {
    RUNNING.try_with(|running| action(&mut running.borrow_mut())).ok()
}

/// Returns false if too many calls are running on this thread.
pub fn start_charging(account: &Arc<Account>) -> bool {
    let has_started = with_running(|running| {
        running.accounts.retain(|one| !one.is_closed.load(Relaxed));
        running.shared = None;
        let has_room = running.accounts.len() < MAX_RUNNING_CALLS;
        if has_room {
            running.accounts.push(Arc::clone(account));
        }
        has_room
    });
    has_started == Some(true)
}

pub fn stop_charging(account: &Arc<Account>) {
    with_running(|running| {
        if let Some(index) = running.accounts.iter().rposition(|one| Arc::ptr_eq(one, account)) {
            running.accounts.remove(index);
            running.shared = None;
        }
    });
}

#[inline]
fn counter(address: usize) -> &'static AtomicU8 {
    &FILTER[(address >> FILTER_SHIFT) % FILTER_LENGTH]
}

/// Returns false for nearly all blocks that are not recorded, and never for one that is.
#[inline]
pub fn may_have(address: usize) -> bool {
    counter(address).load(Relaxed) != 0
}

/// Charges a new block to the calls that are running on this thread.
pub fn record(address: usize, bytes: u64) {
    let accounts = with_running(|running| {
        Arc::clone(running.shared.get_or_insert_with(|| running.accounts.as_slice().into()))
    });
    let Some(accounts) = accounts.filter(|accounts| !accounts.is_empty()) else { return };
    let mut blocks = lock(&BLOCKS);
    for account in accounts.iter() {
        account.set(account.current() + bytes);
    }
    blocks.get_or_insert_default().insert(address, Block { bytes, accounts });
    counter(address).store(counter(address).load(Relaxed).saturating_add(1), Relaxed);
}

/// Takes back the charge for a block that is being freed, if it has one.
pub fn forget(address: usize) {
    let mut blocks = lock(&BLOCKS);
    let Some(block) = blocks.as_mut().and_then(|blocks| blocks.remove(&address)) else { return };
    for account in block.accounts.iter() {
        account.set(account.current() - block.bytes);
    }
    let count = counter(address).load(Relaxed);
    if count < u8::MAX {
        counter(address).store(count - 1, Relaxed);
    }
}

pub fn forget_all() {
    let mut blocks = lock(&BLOCKS);
    for address in blocks.take().unwrap_or_default().into_keys() {
        counter(address).store(0, Relaxed);
    }
}
