//! A hash map for the lookups that are made for every call.

use std::collections::HashMap;

/// A map whose hasher is several times as fast as the standard one on small keys. The hasher is seeded
/// at random, since a traced process can choose some of the keys.
pub type FastMap<K, V> = HashMap<K, V, foldhash::fast::RandomState>;
