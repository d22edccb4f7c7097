//! Traces the example service, as a user would trace their own.

use anyhow::Result;
use perfx_tests::paths;
use perfx_tests::python::Python;
use perfx_tests::workload::Workload;

use crate::provision;
use crate::shell::{self, step};

pub fn run() -> Result<()> {
    step("building perfx");
    let perfx = paths::perfx();
    let python = if let Some(python) = Python::on_path() {
        python
    } else {
        provision::interpreter(13)?;
        Python::conda(13)
    };

    step("starting examples/shop, a web service with a client, on loopback");
    let service =
        Workload::spawn(python.command().args(["-m", "shop"]).current_dir(paths::root().join("examples")));
    let arguments = format!(
        "trace --pid {} --func shop.views.checkout --func shop.views.Cart.total --duration 5s",
        service.pid
    );
    step(&format!("perfx {arguments}"));
    shell::run(shell::as_root(perfx, "perfx loads eBPF programs").args(arguments.split(' ')))
}
