//! The devices of the kernel's DRM and accel classes.

use std::path::{Path, PathBuf};

use super::backend::Identity;
use super::sysfs;

const MAX_CARDS: usize = 256;

pub struct Card {
    /// Its folder on the bus.
    pub folder: PathBuf,
    pub driver: String,
    /// Such as `card0` and `renderD128`.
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
            } else if let Some(driver) =
                sysfs::link_name(folder.join("driver")).filter(|_| cards.len() < MAX_CARDS)
            {
                cards.push(Self { folder, driver, nodes: vec![sysfs::name(&node)] });
            }
        }
        cards
    }

    /// A PCI address, or a platform device's name.
    pub fn address(&self) -> String {
        sysfs::name(&self.folder)
    }

    /// A device without one only drives a display.
    pub fn render_minor(&self) -> Option<&str> {
        self.nodes.iter().find_map(|node| node.strip_prefix("renderD"))
    }

    pub fn text(&self, file: &str) -> Option<String> {
        sysfs::text(self.folder.join(file))
    }

    /// Unlike the driver's own files, this one does not wake the device.
    pub fn is_suspended(&self) -> bool {
        self.text("power/runtime_status").is_some_and(|status| status.starts_with("suspend"))
    }

    pub fn identity(&self, name: impl Into<String>) -> Identity {
        let ids = self.text("vendor").zip(self.text("device"));
        Identity::new(self.address(), name)
            .with("driver", Some(&*self.driver))
            .with("pci_id", ids.map(|(vendor, device)| format!("{vendor}:{device}").replace("0x", "")))
            .with("nodes", Some(self.nodes.join(", ")))
    }
}
