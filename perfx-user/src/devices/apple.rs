//! Apple's GPUs under Linux. Their driver gives nothing but their identity.

use std::path::{Path, PathBuf};

use super::backend::{Backend, Identity, Label, Moment, Sheet, Trouble};
use super::cards::Card;

pub const DRIVER: &str = "asahi";
const LACKING: [&str; 5] =
    ["utilization_percent", "memory_used_bytes", "power_watts", "temperature_celsius", "clock_hertz"];

pub struct Apple {
    root: PathBuf,
}

impl Apple {
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned() }
    }
}

impl Backend for Apple {
    fn label(&self) -> Label {
        Label::new("gpu", "apple", "the asahi driver")
    }

    fn discover(&mut self) -> Result<Vec<Identity>, Trouble> {
        let describe = |card: Card| {
            let compatible = card.text("of_node/compatible").unwrap_or_default();
            let chip = compatible.split('\0').find_map(|name| name.strip_prefix("apple,agx-"));
            card.identity("Apple GPU").with("chip", chip)
        };
        let found = Card::graphics(&self.root).into_iter().filter(|card| card.driver == DRIVER).map(describe);
        Trouble::unless_any(found.collect(), "no device in /sys/class/drm has the asahi driver")
    }

    fn sample(&mut self, _: Moment, sheets: &mut [Sheet]) -> Result<(), String> {
        for sheet in sheets {
            sheet.put_none(&LACKING, "the asahi driver does not report it");
        }
        Ok(())
    }
}
