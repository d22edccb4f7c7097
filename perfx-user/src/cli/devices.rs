//! The options that choose which devices to measure, and those of `perfx devices`.

use std::path::PathBuf;

use clap::Args;
use clap::builder::{PathBufValueParser, TypedValueParser};
use perfx_host::config::{Settings, Switch};

use super::output::OutputOptions;

#[derive(Args)]
pub struct DeviceOptions {
    /// Whether to measure GPUs: true makes their absence an error [default: auto]
    #[arg(long, value_name = "auto|true|false", value_parser = switch)]
    gpu: Option<Switch>,
    /// The same for TPUs, NPUs and the devices of plugins [default: auto]
    #[arg(long, value_name = "auto|true|false", value_parser = switch)]
    accelerator: Option<Switch>,
    /// A program that reads a device which perfx does not know; may be repeated
    #[arg(long = "plugin", value_name = "PATH", value_parser = PathBufValueParser::new().try_map(plugin))]
    pub plugins: Vec<PathBuf>,
}

impl DeviceOptions {
    pub fn settings(&self) -> Settings {
        Settings { gpu: self.gpu, accelerator: self.accelerator, ..Settings::default() }
    }
}

#[derive(Args)]
pub struct DevicesOptions {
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

/// Checks that a plugin exists, and makes its path absolute so that a bare name is never looked up in `PATH`.
fn plugin(path: PathBuf) -> Result<PathBuf, String> {
    match path.metadata() {
        Ok(found) if found.is_file() => std::path::absolute(path).map_err(|error| error.to_string()),
        Ok(_) => Err("it is not a file; give the plugin's own path".to_owned()),
        Err(error) => Err(format!("{error}; give the plugin's path, since PATH is not searched")),
    }
}
