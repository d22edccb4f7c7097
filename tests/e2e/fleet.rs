//! Services and containers, and the systems that watch them.

mod deploying;
pub mod groups;
mod prometheus;
mod spans;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use perfx_tests::lines::PATIENCE;
use perfx_tests::python::{self, Python};
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::{self, Workload};

use crate::checks::wait_until;

/// The name of the hostile function in exported.py, as it must be shown.
pub const INERT: &str = r#"odd<b>|"q"'\\n\u{1b}[2J\u{1b}]0;owned\u{7}"#;

pub fn exported() -> Workload {
    Workload::start(&Python::conda(12), "exported")
}

/// The driver, with OpenTelemetry's messages, pyte and a YAML reader at hand.
pub fn reader(modules: &str) -> Command {
    let mut command = Python::conda(python::TOOLED).command();
    command.env("PYTHONPATH", python::protocols_folder());
    command.arg(workload::folder().join("driver.py")).args(modules.split(' '));
    command
}

/// Where a perfx serves its metrics.
pub struct Exporter(pub String);

impl Exporter {
    /// Returns once the probes are armed.
    pub fn start(command: &mut Command) -> (Tracer, Self) {
        let mut tracer = Tracer::spawn(command);
        let exporter = Self::named_in(&tracer.wait_for("perfx: serving metrics at "));
        tracer.wait_for("perfx: tracing");
        (tracer, exporter)
    }

    pub fn named_in(text: &str) -> Self {
        Self(text.split_once("http://").unwrap().1.split_once("/metrics").unwrap().0.to_owned())
    }

    fn send(&self, request: &str) -> String {
        let (mut stream, mut response) = (TcpStream::connect(&self.0).unwrap(), String::new());
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        stream.read_to_string(&mut response).unwrap();
        response
    }

    fn get(&self, path: &str) -> String {
        self.send(&format!("GET {path} HTTP/1.0\r\n\r\n")).split_once("\r\n\r\n").unwrap().1.to_owned()
    }

    /// The sum of the series that start like this.
    pub fn value(&self, series: &str) -> f64 {
        let page = self.get("/metrics");
        let values = page.lines().filter(|line| line.starts_with(series));
        let sum =
            values.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).reduce(|a, b| a + b);
        sum.unwrap_or_else(|| panic!("no {series} in\n{page}"))
    }

    pub fn count(&self, series: &str) -> u64 {
        self.value(series) as u64
    }

    pub fn wait_for(&self, series: &str, count: u64) {
        wait_until(|| self.count(series) == count);
    }
}
