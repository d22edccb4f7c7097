//! A process's share of any DRM device, from the usage statistics in `/proc/PID/fdinfo`.

use std::collections::BTreeMap;

use super::backend::{Gap, Moment, Sheet, Step};
use super::cards::Card;
use super::open_files::OpenFiles;
use super::sysfs;

/// Stands for the engines until the driver has named one.
const ANY_ENGINE: &str = "process_engines_percent";
const MAX_LINES: usize = 256;

#[derive(Clone, Copy, Default)]
struct Engine {
    busy_ns: Option<u64>,
    cycles: Option<u64>,
    total_cycles: Option<u64>,
    capacity: Option<u64>,
}

impl Engine {
    /// Counters may dip, and then catch up.
    fn at_least(self, before: Self) -> Self {
        Self {
            busy_ns: self.busy_ns.max(before.busy_ns),
            cycles: self.cycles.max(before.cycles),
            total_cycles: self.total_cycles.max(before.total_cycles),
            capacity: self.capacity.or(before.capacity),
        }
    }

    /// An engine that was not listed `before` had not been used.
    fn share_since(self, before: Self, elapsed_ns: u64) -> Option<f64> {
        let (busy, whole) = match self.busy_ns {
            Some(busy_ns) => (busy_ns - before.busy_ns.unwrap_or(0), elapsed_ns),
            None => (self.cycles? - before.cycles?, self.total_cycles? - before.total_cycles?),
        };
        (whole > 0).then(|| busy as f64 / whole as f64 / self.capacity.unwrap_or(1).max(1) as f64)
    }
}

/// One opening of a device.
#[derive(Default)]
struct Client {
    engines: BTreeMap<String, Engine>,
    resident: BTreeMap<String, u64>,
    allocated: BTreeMap<String, u64>,
}

impl Client {
    fn parse(text: &str) -> Self {
        let mut client = Self::default();
        for (key, value) in text.lines().take(MAX_LINES).filter_map(|line| line.split_once(':')) {
            let (Some(key), Some(value)) = (key.strip_prefix("drm-"), quantity(value)) else { continue };
            let after = |prefix| key.strip_prefix(prefix).map(as_key);
            // The longer prefixes come first.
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
                // The old name of the same figure.
                client.resident.entry(region).or_insert(value);
            }
        }
        client.allocated.retain(|region, _| !client.resident.contains_key(region));
        client
    }
}

fn quantity(text: &str) -> Option<u64> {
    let mut words = text.split_whitespace();
    let number: u64 = words.next()?.parse().ok()?;
    match words.next() {
        None | Some("ns") => Some(number),
        Some("KiB") => number.checked_mul(1 << 10),
        Some("MiB") => number.checked_mul(1 << 20),
        Some(_) => None,
    }
}

fn as_key(name: &str) -> String {
    name.trim()
        .chars()
        .take(40)
        .map(|one| if one.is_ascii_alphanumeric() { one.to_ascii_lowercase() } else { '_' })
        .collect()
}

/// What a driver gets wrong.
#[derive(Clone, Copy, Default)]
pub struct Flaws {
    pub engines: Option<&'static str>,
    pub allocated: Option<&'static str>,
}

/// The traced processes' clients of one device, by their ids.
#[derive(Default)]
pub struct Usage {
    clients: BTreeMap<Option<u64>, Client>,
    looked_ns: u64,
}

impl Usage {
    pub fn sample(
        &mut self,
        card: &Card,
        files: &OpenFiles,
        moment: Moment,
        flaws: Flaws,
        sheet: &mut Sheet,
    ) {
        let before = std::mem::replace(&mut self.clients, clients_of(card, files));
        let since_ns = std::mem::replace(&mut self.looked_ns, moment.now_ns);
        if moment.pids.is_empty() {
            return;
        }
        let elapsed_ns = moment.now_ns - since_ns;
        let mut shares: BTreeMap<String, Option<f64>> = BTreeMap::new();
        for (id, client) in &mut self.clients {
            let earlier = before.get(id).map(|client| &client.engines);
            for (name, old) in earlier.into_iter().flatten() {
                let engine = client.engines.entry(name.clone()).or_default();
                *engine = engine.at_least(*old);
            }
            for (name, engine) in
                client.engines.iter().filter(|(_, one)| one.busy_ns.or(one.total_cycles).is_some())
            {
                let old = earlier.map(|engines| engines.get(name).copied().unwrap_or_default());
                let share = old.and_then(|old| engine.share_since(old, elapsed_ns));
                let sum = shares.entry(name.clone()).or_default();
                *sum = sum.iter().copied().chain(share).reduce(|sum, share| sum + share);
            }
        }

        if let Some(flaw) = flaws.engines {
            sheet.put_none(&[ANY_ENGINE], flaw);
        } else if shares.is_empty() {
            let reason = match () {
                () if files.is_hidden() => "perfx may not list the process's open files",
                () if self.clients.is_empty() => "the process does not have the device open",
                () => "the driver reports no engine time for the process",
            };
            sheet.put_none(&[ANY_ENGINE], reason);
        } else {
            for (name, share) in shares {
                let step = share.map(|amount| Step { amount, since_ns, elapsed_ns }).ok_or(Gap::NotYet);
                sheet.put_step(&format!("process_engine_{name}_percent"), &step, |step| {
                    (100.0 * step.amount).min(100.0)
                });
            }
        }
        self.put_memory("resident", |client| &client.resident, None, sheet);
        self.put_memory("allocated", |client| &client.allocated, flaws.allocated, sheet);
    }

    fn put_memory(
        &self,
        how: &str,
        regions: fn(&Client) -> &BTreeMap<String, u64>,
        flaw: Option<&str>,
        sheet: &mut Sheet,
    ) {
        let mut sums: BTreeMap<&str, f64> = BTreeMap::new();
        for (region, &bytes) in self.clients.values().flat_map(regions) {
            *sums.entry(region).or_default() += bytes as f64;
        }
        for (region, bytes) in sums {
            sheet.put(
                &format!("process_{how}_{region}_bytes"),
                flaw.map_or(Ok(bytes), |flaw| Err(flaw.into())),
            );
        }
    }
}

/// Descriptors get duplicated and inherited, so each id counts once.
fn clients_of(card: &Card, files: &OpenFiles) -> BTreeMap<Option<u64>, Client> {
    let (mut clients, address) = (BTreeMap::new(), card.address());
    for node in files.all() {
        let Some(name) =
            ["/dev/dri/", "/dev/accel/"].iter().find_map(|folder| node.path.strip_prefix(folder))
        else {
            continue;
        };
        let text = sysfs::text(&node.fdinfo).unwrap_or_default();
        let field = |key| sysfs::field(&text, key, ':');
        // A container may know the node under another name, so the address comes first.
        if field("drm-pdev")
            .map_or_else(|| card.nodes.iter().any(|own| own == name), |found| found == address)
        {
            clients
                .entry(field("drm-client-id").and_then(|id| id.parse().ok()))
                .or_insert_with(|| Client::parse(&text));
        }
    }
    clients
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::devices::synthetic::{PID, Tree};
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
        let (tree, pids) = (Tree::new(), [Pid::from_raw(PID)]);
        tree.card("drm", &["renderD128"], "0000:03:00.0", "xe");
        tree.descriptor(3, "/dev/dri/renderD128", "");
        let card = Card::graphics(tree.root()).remove(0);
        let mut files = OpenFiles::new(tree.root());
        files.refresh(Moment { now_ns: 0, pids: &pids });
        fuzz::run(150, |random| {
            let (mut usage, mut sheet) = (Usage::default(), Sheet::default());
            for now_ns in [1, 1, 1_000, 2_000] {
                let mut line = |(key, unit)| format!("drm-{key}:\t{} {unit}\n", fuzz::number(random, now_ns));
                let text = format!("drm-client-id:\t7\n{}", LINES.map(&mut line).concat());
                let spoilt = fuzz::bytes(random, text.as_bytes());
                std::fs::write(&files.all().next().unwrap().fdinfo, spoilt).unwrap();
                sheet = Sheet::default();
                usage.sample(&card, &files, Moment { now_ns, pids: &pids }, Flaws::default(), &mut sheet);
            }
            sheet.readings.iter().any(|one| one.key == "process_engine_gfx_percent" && one.value.is_ok())
        });
    }
}
