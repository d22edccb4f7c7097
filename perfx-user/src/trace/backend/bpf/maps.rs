//! Typed access to eBPF maps.
//!
//! While a task reads or writes a map, the kernel runs no perf event's program on that CPU, even if the task
//! is preempted meanwhile. So each access runs at real-time priority: the target then cannot preempt it, and
//! none of the target's hits is dropped. If perfx lacks the right to that priority, the dropped hits count as
//! `unhandled_hits`.

use std::cell::RefCell;
use std::os::fd::AsFd;

use aya::Ebpf;
use aya::maps::{Array, HashMap, IterableMap, Map, MapData, MapError};
use bytemuck::Pod;
use perfx_results::error::{Context, Result};

use crate::sys::bpf::MapItem;
use crate::sys::scheduling::without_preemption;

/// A walk over a table's keys ends after this many. A removal meanwhile restarts the walk, so on a busy
/// table it might otherwise never end.
const MAX_KEYS_WALKED: usize = 200_000;

/// Takes the map of this name out of the loaded object.
pub fn take<T: TryFrom<Map, Error = MapError>>(object: &mut Ebpf, name: &str) -> Result<T> {
    object.take_map(name).ok_or(name).or_fail("find an eBPF map")?.try_into().or_fail("use an eBPF map")
}

/// A map that holds one value.
pub struct Cell<T: Pod>(RefCell<Array<MapData, MapItem<T>>>);

impl<T: Pod> Cell<T> {
    pub fn take(object: &mut Ebpf, name: &str) -> Result<Self> {
        take(object, name).map(RefCell::new).map(Self)
    }

    pub fn get(&self) -> Result<T> {
        Ok(without_preemption(|| self.0.borrow().get(&0, 0)).or_fail("read an eBPF map")?.0)
    }

    /// Reads the value, changes it and writes it back. These steps are not atomic.
    pub fn change(&self, change: impl FnOnce(&mut T)) -> Result<()> {
        let mut value = self.get()?;
        change(&mut value);
        without_preemption(|| self.0.borrow_mut().set(0, MapItem(value), 0)).or_fail("write an eBPF map")
    }
}

/// A hash map, which the kernel programs may change at any time.
pub struct Table<K: Pod, V: Pod>(RefCell<HashMap<MapData, MapItem<K>, MapItem<V>>>);

impl<K: Pod, V: Pod> Table<K, V> {
    pub fn take(object: &mut Ebpf, name: &str) -> Result<Self> {
        take(object, name).map(RefCell::new).map(Self)
    }

    /// Returns another handle on the same map, for another thread.
    pub fn try_clone(&self) -> Result<Self> {
        let descriptor =
            self.0.borrow().map().fd().as_fd().try_clone_to_owned().or_fail("use an eBPF map")?;
        let map = MapData::from_fd(descriptor).and_then(|data| Map::HashMap(data).try_into());
        map.map(RefCell::new).map(Self).or_fail("use an eBPF map")
    }

    pub fn get(&self, key: K) -> Option<V> {
        without_preemption(|| self.0.borrow().get(&MapItem(key), 0)).ok().map(|value| value.0)
    }

    pub fn set(&self, key: K, value: V) -> Result<()> {
        without_preemption(|| self.0.borrow_mut().insert(MapItem(key), MapItem(value), 0))
            .or_fail("write an eBPF map")
    }

    /// Does what [`Self::set`] does, but only returns whether it worked. It never allocates.
    pub fn try_set(&self, key: K, value: V) -> bool {
        without_preemption(|| self.0.borrow_mut().insert(MapItem(key), MapItem(value), 0)).is_ok()
    }

    /// Inserts an entry, unless the key has one already. Returns false if the table is full.
    pub fn add(&self, key: K, value: V) -> bool {
        const BPF_NOEXIST: u64 = 1;
        let is_added =
            without_preemption(|| self.0.borrow_mut().insert(MapItem(key), MapItem(value), BPF_NOEXIST))
                .is_ok();
        is_added || self.get(key).is_some()
    }

    pub fn remove(&self, key: K) {
        // A kernel program may have removed the entry first.
        let _ = without_preemption(|| self.0.borrow_mut().remove(&MapItem(key)));
    }

    /// Returns the entries whose keys are wanted. This is no snapshot, since the table changes meanwhile.
    pub fn entries(&self, is_wanted: impl Fn(&K) -> bool) -> Vec<(K, V)> {
        let mut keys: Vec<K> = self
            .0
            .borrow()
            .keys()
            .take(MAX_KEYS_WALKED)
            .flatten()
            .map(|key| key.0)
            .filter(is_wanted)
            .collect();
        // A walk that has restarted gives some keys twice.
        keys.sort_by(|left, right| bytemuck::bytes_of(left).cmp(bytemuck::bytes_of(right)));
        keys.dedup_by(|left, right| bytemuck::bytes_of(left) == bytemuck::bytes_of(right));
        keys.into_iter().filter_map(|key| Some((key, self.get(key)?))).collect()
    }
}
