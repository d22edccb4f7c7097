//! Computes the measured processes' share of a DRM or accel device, from the usage statistics in
//! `/proc/PID/fdinfo`.

use std::collections::BTreeMap;

use super::cards::Card;
use super::open_files::OpenFiles;
use super::sysfs;
use crate::devices::reading::{CounterDelta, DeviceSample, NoValue};
use crate::devices::source::SampleRequest;

/// The metric key under which perfx reports why no engine's busy time is available. It replaces the usual
/// keys, of which there is one for each of the device's engines.
const ANY_ENGINE: &str = "process_engines_percent";
const MAX_LINES: usize = 256;

/// The counters of one of a device's engines. Here an engine is a hardware unit, such as the one for
/// rendering or for video. A driver reports either busy time or cycles.
#[derive(Clone, Copy, Default)]
struct EngineCounters {
    busy_ns: Option<u64>,
    cycles: Option<u64>,
    total_cycles: Option<u64>,
    /// How many engines of this kind the counters cover.
    capacity: Option<u64>,
}

impl EngineCounters {
    /// Keeps each counter from falling. DRM allows a counter to dip, provided that it catches up later.
    fn at_least(self, before: Self) -> Self {
        Self {
            busy_ns: self.busy_ns.max(before.busy_ns),
            cycles: self.cycles.max(before.cycles),
            total_cycles: self.total_cycles.max(before.total_cycles),
            capacity: self.capacity.or(before.capacity),
        }
    }

    /// Returns the share of the time in which the engine was busy. A driver may leave out an engine until it
    /// is first used, so a busy time that is missing from `before` counts as zero.
    fn share_since(self, before: Self, elapsed_ns: u64) -> Option<f64> {
        let (busy, whole) = match self.busy_ns {
            Some(busy_ns) => (busy_ns - before.busy_ns.unwrap_or(0), elapsed_ns),
            None => (self.cycles? - before.cycles?, self.total_cycles? - before.total_cycles?),
        };
        (whole > 0).then(|| busy as f64 / whole as f64 / self.capacity.unwrap_or(1).max(1) as f64)
    }
}

/// One open file of a device, which DRM calls a client.
#[derive(Default)]
struct Client {
    engines: BTreeMap<String, EngineCounters>,
    /// The resident bytes in each memory region.
    resident: BTreeMap<String, u64>,
    /// The allocated bytes, for the regions whose resident bytes the driver does not report.
    allocated: BTreeMap<String, u64>,
}

impl Client {
    fn parse(text: &str) -> Self {
        let mut client = Self::default();
        for (key, value) in text.lines().take(MAX_LINES).filter_map(|line| line.split_once(':')) {
            let (Some(key), Some(value)) = (key.strip_prefix("drm-"), parse_quantity(value)) else {
                continue;
            };
            let after = |prefix| key.strip_prefix(prefix).map(to_key);
            // A prefix must be tried before any shorter one that it starts with.
            if let Some(name) = after("engine-capacity-") {
                client.engines.entry(name).or_default().capacity = Some(value);
            } else if let Some(name) = after("engine-") {
                client.engines.entry(name).or_default().busy_ns = Some(value);
            } else if let Some(name) = after("total-cycles-") {
                client.engines.entry(name).or_default().total_cycles = Some(value);
            } else if let Some(name) = after("cycles-") {
                client.engines.entry(name).or_default().cycles = Some(value);
            } else if let Some(region) = after("total-") {
                client.allocated.insert(region, value);
            } else if let Some(region) = after("resident-") {
                client.resident.insert(region, value);
            } else if let Some(region) = after("memory-") {
                // This is the deprecated name of `drm-resident-`.
                client.resident.entry(region).or_insert(value);
            }
        }
        client.allocated.retain(|region, _| !client.resident.contains_key(region));
        client
    }
}

fn parse_quantity(text: &str) -> Option<u64> {
    let mut words = text.split_whitespace();
    let number: u64 = words.next()?.parse().ok()?;
    match words.next() {
        None | Some("ns") => Some(number),
        Some("KiB") => number.checked_mul(1 << 10),
        Some("MiB") => number.checked_mul(1 << 20),
        Some(_) => None,
    }
}

fn to_key(name: &str) -> String {
    name.trim()
        .chars()
        .take(40)
        .map(|letter| if letter.is_ascii_alphanumeric() { letter.to_ascii_lowercase() } else { '_' })
        .collect()
}

/// The statistics that a driver gets wrong. If a field is set, perfx reports that statistic as unavailable,
/// with the field's text as the reason.
#[derive(Clone, Copy, Default)]
pub struct DriverQuirks {
    pub engines: Option<&'static str>,
    pub allocated: Option<&'static str>,
}

/// The measured processes' use of one device.
#[derive(Default)]
pub struct ProcessUsage {
    /// The processes' clients at the previous sample, by their ids.
    clients: BTreeMap<Option<u64>, Client>,
    previous_ns: u64,
}

impl ProcessUsage {
    pub fn sample(
        &mut self,
        card: &Card,
        files: &OpenFiles,
        request: SampleRequest,
        quirks: DriverQuirks,
        sample: &mut DeviceSample,
    ) {
        let before = std::mem::replace(&mut self.clients, clients_of(card, files));
        let since_ns = std::mem::replace(&mut self.previous_ns, request.now_ns);
        if request.pids.is_empty() {
            return;
        }
        let elapsed_ns = request.now_ns - since_ns;
        let shares = self.engine_shares(&before, elapsed_ns);
        if let Some(quirk) = quirks.engines {
            sample.put_unavailable(&[ANY_ENGINE], quirk);
        } else if shares.is_empty() {
            let reason = if files.is_unlistable() {
                "perfx may not list the process's open files"
            } else if self.clients.is_empty() {
                "the process does not have the device open"
            } else {
                "the driver reports no engine time for the process"
            };
            sample.put_unavailable(&[ANY_ENGINE], reason);
        } else {
            for (name, share) in shares {
                let delta =
                    share.map(|amount| CounterDelta { amount, since_ns, elapsed_ns }).ok_or(NoValue::Pending);
                sample.put_delta(&format!("process_engine_{name}_percent"), &delta, |delta| {
                    (100.0 * delta.amount).min(100.0)
                });
            }
        }
        self.put_memory("resident", |client| &client.resident, None, sample);
        self.put_memory("allocated", |client| &client.allocated, quirks.allocated, sample);
    }

    /// Sums each engine's busy share over the clients. A share is `None` until a client has been sampled
    /// twice.
    fn engine_shares(
        &mut self,
        before: &BTreeMap<Option<u64>, Client>,
        elapsed_ns: u64,
    ) -> BTreeMap<String, Option<f64>> {
        let mut shares: BTreeMap<String, Option<f64>> = BTreeMap::new();
        for (id, client) in &mut self.clients {
            let old_engines = before.get(id).map(|client| &client.engines);
            for (name, old) in old_engines.into_iter().flatten() {
                let engine = client.engines.entry(name.clone()).or_default();
                *engine = engine.at_least(*old);
            }
            for (name, engine) in &client.engines {
                if engine.busy_ns.is_none() && engine.total_cycles.is_none() {
                    continue;
                }
                let sum = shares.entry(name.clone()).or_default();
                let Some(old_engines) = old_engines else { continue };
                let old = old_engines.get(name).copied().unwrap_or_default();
                if let Some(share) = engine.share_since(old, elapsed_ns) {
                    *sum = Some(sum.unwrap_or(0.0) + share);
                }
            }
        }
        shares
    }

    fn put_memory(
        &self,
        kind: &str,
        regions: fn(&Client) -> &BTreeMap<String, u64>,
        quirk: Option<&str>,
        sample: &mut DeviceSample,
    ) {
        let mut sums: BTreeMap<&str, f64> = BTreeMap::new();
        for (region, &bytes) in self.clients.values().flat_map(regions) {
            *sums.entry(region).or_default() += bytes as f64;
        }
        for (region, bytes) in sums {
            sample.put(
                &format!("process_{kind}_{region}_bytes"),
                quirk.map_or(Ok(bytes), |quirk| Err(quirk.into())),
            );
        }
    }
}

/// Reads the processes' clients of a device. Descriptors get duplicated and inherited, so each client
/// id counts once.
fn clients_of(card: &Card, files: &OpenFiles) -> BTreeMap<Option<u64>, Client> {
    let mut clients = BTreeMap::new();
    let address = card.address();
    for node in files.all() {
        let Some(name) =
            ["/dev/dri/", "/dev/accel/"].iter().find_map(|folder| node.path.strip_prefix(folder))
        else {
            continue;
        };
        let text = sysfs::text(&node.fdinfo).unwrap_or_default();
        let field = |key| sysfs::field(&text, key, ':');
        // A container may know the node under another name, so the PCI address decides if there is one.
        let is_of_card = match field("drm-pdev") {
            Some(found) => found == address,
            None => card.nodes.iter().any(|node| node == name),
        };
        if is_of_card {
            let id = field("drm-client-id").and_then(|id| id.parse().ok());
            clients.entry(id).or_insert_with(|| Client::parse(&text));
        }
    }
    clients
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::devices::fake_root::{FakeRoot, PID};
    use crate::fuzz;
    use crate::process::Pid;

    const LINES: [(&str, &str); 8] = [
        ("engine-gfx", "ns"),
        ("engine-capacity-gfx", ""),
        ("cycles-rcs", ""),
        ("total-cycles-rcs", ""),
        ("engine-rcs", "ns"),
        ("total-gtt", "MiB"),
        ("resident-vram", "KiB"),
        ("memory-cpu", ""),
    ];

    #[test]
    fn fuzz_fdinfo() {
        let tree = FakeRoot::new();
        let pids = [Pid::from_raw(PID)];
        tree.card("drm", &["renderD128"], "0000:03:00.0", "xe");
        tree.descriptor(3, "/dev/dri/renderD128", "");
        let card = Card::graphics(tree.root()).remove(0);
        let mut files = OpenFiles::new(tree.root());
        files.refresh(SampleRequest { now_ns: 0, pids: &pids });
        fuzz::run(150, |random| {
            let mut usage = ProcessUsage::default();
            let mut sample = DeviceSample::default();
            for now_ns in [1, 1, 1_000, 2_000] {
                let mut line = |(key, unit)| format!("drm-{key}:\t{} {unit}\n", fuzz::number(random, now_ns));
                let text = format!("drm-client-id:\t7\n{}", LINES.map(&mut line).concat());
                let mutated = fuzz::bytes(random, text.as_bytes());
                std::fs::write(&files.all().next().unwrap().fdinfo, mutated).unwrap();
                sample = DeviceSample::default();
                usage.sample(
                    &card,
                    &files,
                    SampleRequest { now_ns, pids: &pids },
                    DriverQuirks::default(),
                    &mut sample,
                );
            }
            sample
                .readings
                .iter()
                .any(|entry| entry.key == "process_engine_gfx_percent" && entry.value.is_ok())
        });
    }
}
