//! Apple's GPUs under Linux. Their driver identifies them, but gives no readings.

use std::path::{Path, PathBuf};

use crate::devices::kernel::cards::Card;
use crate::devices::reading::DeviceSample;
use crate::devices::source::{DeviceInfo, DeviceSource, SampleRequest, SourceError, SourceInfo};

const DRIVER: &str = "asahi";
const UNREPORTED_KEYS: [&str; 5] =
    ["utilization_percent", "memory_used_bytes", "power_watts", "temperature_celsius", "clock_hertz"];

pub struct Apple {
    root: PathBuf,
}

impl Apple {
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned() }
    }
}

impl DeviceSource for Apple {
    fn info(&self) -> SourceInfo {
        SourceInfo::new("gpu", "apple", "the asahi driver")
    }

    fn drm_driver(&self) -> Option<&'static str> {
        Some(DRIVER)
    }

    fn discover(&mut self) -> Result<Vec<DeviceInfo>, SourceError> {
        let describe = |card: Card| {
            let compatible = card.text("of_node/compatible").unwrap_or_default();
            let chip = compatible.split('\0').find_map(|name| name.strip_prefix("apple,agx-"));
            card.info("Apple GPU").with("chip", chip)
        };
        let found = Card::graphics(&self.root).into_iter().filter(|card| card.driver == DRIVER).map(describe);
        SourceError::absent_if_empty(found.collect(), "no device in /sys/class/drm has the asahi driver")
    }

    fn sample(&mut self, _: SampleRequest, samples: &mut [DeviceSample]) -> Result<(), String> {
        for sample in samples {
            sample.put_unavailable(&UNREPORTED_KEYS, "the asahi driver does not report it");
        }
        Ok(())
    }
}
