//! The options about devices.

use clap::Args;

use super::OutputOptions;
use crate::config::{Settings, Switch};

#[derive(Args)]
pub struct DeviceOptions {
    /// Whether to measure GPUs: true makes their absence an error [default: auto]
    #[arg(long, value_name = "auto|true|false", value_parser = switch)]
    gpu: Option<Switch>,
    /// The same for TPUs, NPUs and the devices of plugins [default: auto]
    #[arg(long, value_name = "auto|true|false", value_parser = switch)]
    accelerator: Option<Switch>,
}

impl DeviceOptions {
    pub fn settings(&self) -> Settings {
        Settings { gpu: self.gpu, accelerator: self.accelerator, ..Settings::default() }
    }
}

#[derive(Args)]
pub struct InventoryOptions {
    #[command(flatten)]
    pub devices: DeviceOptions,
    #[command(flatten)]
    pub output: OutputOptions,
}

fn switch(text: &str) -> Result<Switch, String> {
    match text.to_ascii_lowercase().as_str() {
        "auto" => Ok(Switch::Auto),
        "true" | "on" => Ok(Switch::On),
        "false" | "off" => Ok(Switch::Off),
        _ => Err("expected auto, true or false".to_owned()),
    }
}
