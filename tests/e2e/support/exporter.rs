//! Helpers for the tests of the Prometheus and OTLP exporters, and of the live view.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use perfx_tests::line_reader::TIMEOUT;
use perfx_tests::python::{self, Python};
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::{self, Workload};

use crate::support::processes::wait_until;

/// The name of the hostile function in workloads/handlers.py, as perfx must show it.
pub const ESCAPED_NAME: &str = r#"odd<b>|"q"'\\n\u{1b}[2J\u{1b}]0;owned\u{7}"#;

pub fn start_handlers() -> Workload {
    Workload::start(&Python::conda(12), "handlers")
}

/// Makes a command that runs `workloads/driver.py` with access to OpenTelemetry's message types, pyte and a
/// YAML reader.
pub fn driver_with_protocols(modules: &str) -> Command {
    let mut command = Python::conda(python::TOOLS_MINOR).command();
    command.env("PYTHONPATH", python::protocols_folder());
    command.arg(workload::folder().join("driver.py")).args(modules.split(' '));
    command
}

/// The address at which a perfx serves its Prometheus metrics.
pub struct Exporter(pub String);

impl Exporter {
    /// Starts perfx, and returns once its probes are armed.
    pub fn start(command: &mut Command) -> (Tracer, Self) {
        let mut tracer = Tracer::spawn(command);
        let exporter = Self::named_in(&tracer.wait_for("perfx: serving metrics at "));
        tracer.wait_for("perfx: tracing");
        (tracer, exporter)
    }

    /// Finds the address in the message with which perfx announces it.
    pub fn named_in(text: &str) -> Self {
        Self(text.split_once("http://").unwrap().1.split_once("/metrics").unwrap().0.to_owned())
    }

    pub fn send(&self, request: &str) -> String {
        let mut stream = TcpStream::connect(&self.0).unwrap();
        let mut response = String::new();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        stream.read_to_string(&mut response).unwrap();
        response
    }

    pub fn get(&self, path: &str) -> String {
        self.send(&format!("GET {path} HTTP/1.0\r\n\r\n")).split_once("\r\n\r\n").unwrap().1.to_owned()
    }

    /// Returns the sum of all the series whose lines start with `series`.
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

/// Waits until perfx counts a call in the workload, which shows that the probes are armed. Then has the
/// workload make ten calls that raise, so that the number of errors is known exactly.
pub fn fail_once_armed(workload: &mut Workload, exporter: &Exporter) {
    let calls = exporter.count("perfx_calls_total");
    let errors = exporter.count("perfx_errors_total");
    wait_until(|| {
        workload.ask("service.marked(False)").is_null() && exporter.count("perfx_calls_total") > calls
    });
    workload.ask("service.armed.set(), service.repeat(service.call_marked, 10)");
    exporter.wait_for("perfx_errors_total", errors + 10);
}
