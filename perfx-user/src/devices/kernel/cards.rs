//! Finds the GPUs in `/sys/class/drm` and the compute accelerators in `/sys/class/accel`. DRM, the Direct
//! Rendering Manager, is the kernel's subsystem for GPUs.

use std::path::{Path, PathBuf};

use super::sysfs;
use crate::devices::source::DeviceInfo;

const MAX_CARDS: usize = 256;
/// The reason for a reading that was skipped because [`Card::is_suspended`].
pub const SUSPENDED: &str = "the device is suspended, and reading it would wake it";

pub struct Card {
    /// The device's folder under `/sys/devices`.
    pub folder: PathBuf,
    pub driver: String,
    /// The names of the device's nodes, such as `card0` and `renderD128`.
    pub nodes: Vec<String>,
}

impl Card {
    pub fn graphics(root: &Path) -> Vec<Self> {
        Self::of_class(&root.join("sys/class/drm"), &["card", "renderD"])
    }

    pub fn accelerators(root: &Path) -> Vec<Self> {
        Self::of_class(&root.join("sys/class/accel"), &["accel"])
    }

    fn of_class(class: &Path, prefixes: &[&str]) -> Vec<Self> {
        let mut cards: Vec<Self> = Vec::new();
        for node in prefixes.iter().flat_map(|prefix| sysfs::numbered(class, prefix)) {
            let Ok(folder) = node.join("device").canonicalize() else { continue };
            if let Some(known) = cards.iter_mut().find(|card| card.folder == folder) {
                known.nodes.push(sysfs::name(&node));
            } else if cards.len() < MAX_CARDS
                && let Some(driver) = sysfs::link_name(folder.join("driver"))
            {
                cards.push(Self { folder, driver, nodes: vec![sysfs::name(&node)] });
            }
        }
        cards
    }

    /// Returns the device's PCI address, or its name if it is a platform device.
    pub fn address(&self) -> String {
        sysfs::name(&self.folder)
    }

    /// Returns the minor number of the render node. A device without one only drives a display.
    pub fn render_minor(&self) -> Option<&str> {
        self.nodes.iter().find_map(|node| node.strip_prefix("renderD"))
    }

    pub fn text(&self, file: &str) -> Option<String> {
        sysfs::text(self.folder.join(file))
    }

    /// Returns whether the device is suspended. Unlike reading the driver's own files, this check does not
    /// wake it.
    pub fn is_suspended(&self) -> bool {
        self.text("power/runtime_status").is_some_and(|status| status.starts_with("suspend"))
    }

    pub fn info(&self, name: impl Into<String>) -> DeviceInfo {
        let ids = self.text("vendor").zip(self.text("device"));
        DeviceInfo::new(self.address(), name)
            .with("driver", Some(&*self.driver))
            .with("pci_id", ids.map(|(vendor, device)| format!("{vendor}:{device}").replace("0x", "")))
            .with("nodes", Some(self.nodes.join(", ")))
    }
}
