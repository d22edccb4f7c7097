//! Typed access to eBPF maps.

use std::cell::RefCell;
use std::os::fd::AsFd;

use aya::Ebpf;
use aya::maps::{Array, HashMap, IterableMap, Map, MapData, MapError};
use bytemuck::Pod;
use perfx_results::error::{Context, Result};

/// Lets a type from `perfx-common`, which knows nothing of aya, be a map's key or value.
#[repr(transparent)]
#[derive(Clone, Copy)]
struct Plain<T>(T);

// SAFETY: bytemuck's `Pod` promises the same: no padding, and any bytes are valid.
unsafe impl<T: Pod> aya::Pod for Plain<T> {}

/// While a task reads or writes a map, the kernel runs no perf event's program on its CPU, even
/// if the task is preempted meanwhile. A real-time task is not, so no hit of the target's is
/// dropped. Without the right to become one, such hits are counted as `unhandled_hits`.
pub fn unpreempted<T>(access: impl FnOnce() -> T) -> T {
    let usual = raise_priority();
    let result = access();
    if let Some(usual) = usual {
        set_policy(usual, 0);
    }
    result
}

/// Makes this thread a real-time one, if it may. Returns the policy that it had, if that has changed.
pub fn raise_priority() -> Option<libc::c_int> {
    // SAFETY: the call takes only a number.
    let usual = unsafe { libc::sched_getscheduler(0) };
    let is_ordinary = [libc::SCHED_OTHER, libc::SCHED_BATCH, libc::SCHED_IDLE].contains(&usual);
    (is_ordinary && set_policy(libc::SCHED_FIFO, 1)).then_some(usual)
}

fn set_policy(policy: libc::c_int, sched_priority: libc::c_int) -> bool {
    // SAFETY: the call only reads the parameter, and concerns only this thread.
    unsafe { libc::sched_setscheduler(0, policy, &libc::sched_param { sched_priority }) == 0 }
}

pub fn take<T: TryFrom<Map, Error = MapError>>(object: &mut Ebpf, name: &str) -> Result<T> {
    object.take_map(name).ok_or(name).or_fail("find an eBPF map")?.try_into().or_fail("use an eBPF map")
}

/// A map that holds one value.
pub struct Cell<T: Pod>(RefCell<Array<MapData, Plain<T>>>);

impl<T: Pod> Cell<T> {
    pub fn take(object: &mut Ebpf, name: &str) -> Result<Self> {
        take(object, name).map(RefCell::new).map(Self)
    }

    pub fn get(&self) -> Result<T> {
        Ok(unpreempted(|| self.0.borrow().get(&0, 0)).or_fail("read an eBPF map")?.0)
    }

    pub fn change(&self, change: impl FnOnce(&mut T)) -> Result<()> {
        let mut value = self.get()?;
        change(&mut value);
        unpreempted(|| self.0.borrow_mut().set(0, Plain(value), 0)).or_fail("write an eBPF map")
    }
}

pub struct Table<K: Pod, V: Pod>(RefCell<HashMap<MapData, Plain<K>, Plain<V>>>);

impl<K: Pod, V: Pod> Table<K, V> {
    pub fn take(object: &mut Ebpf, name: &str) -> Result<Self> {
        take(object, name).map(RefCell::new).map(Self)
    }

    /// Another handle on the same map, for another thread.
    pub fn try_clone(&self) -> Result<Self> {
        let descriptor =
            self.0.borrow().map().fd().as_fd().try_clone_to_owned().or_fail("use an eBPF map")?;
        let map = MapData::from_fd(descriptor).and_then(|data| Map::HashMap(data).try_into());
        map.map(RefCell::new).map(Self).or_fail("use an eBPF map")
    }

    pub fn get(&self, key: K) -> Option<V> {
        unpreempted(|| self.0.borrow().get(&Plain(key), 0)).ok().map(|value| value.0)
    }

    pub fn set(&self, key: K, value: V) -> Result<()> {
        unpreempted(|| self.0.borrow_mut().insert(Plain(key), Plain(value), 0)).or_fail("write an eBPF map")
    }

    /// Leaves an entry that exists alone. False if there is no room.
    pub fn add(&self, key: K, value: V) -> bool {
        const ONLY_IF_NEW: u64 = 1;
        let is_added =
            unpreempted(|| self.0.borrow_mut().insert(Plain(key), Plain(value), ONLY_IF_NEW)).is_ok();
        is_added || self.get(key).is_some()
    }

    pub fn remove(&self, key: K) {
        // The kernel may have removed it first.
        let _ = unpreempted(|| self.0.borrow_mut().remove(&Plain(key)));
    }

    /// The entries whose keys are wanted. The table is changing meanwhile, and a removal
    /// restarts the walk, so it is cut off.
    pub fn entries(&self, is_wanted: impl Fn(&K) -> bool) -> Vec<(K, V)> {
        let mut keys: Vec<K> =
            self.0.borrow().keys().take(200_000).flatten().map(|key| key.0).filter(is_wanted).collect();
        keys.sort_by(|left, right| bytemuck::bytes_of(left).cmp(bytemuck::bytes_of(right)));
        keys.dedup_by(|left, right| bytemuck::bytes_of(left) == bytemuck::bytes_of(right));
        keys.into_iter().filter_map(|key| Some((key, self.get(key)?))).collect()
    }
}
