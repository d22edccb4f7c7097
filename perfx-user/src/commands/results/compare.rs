//! `perfx compare` judges a saved result against a saved baseline, and exits with 1 on a regression.

use std::path::Path;
use std::process::ExitCode;

use perfx_results::analysis::comparison::{self, Operand, RoundTrips, Verdicts};
use perfx_results::error::{Error, Result};
use perfx_results::model::run::Run;
use perfx_results::model::{ComparisonRun, Report};
use perfx_results::report::{Contents, ReportFormat};

use crate::cli::CompareOptions;
use crate::commands::delivery::{self, Delivery};
use crate::store::ComparableFile;

pub fn compare(options: &CompareOptions) -> Result<ExitCode> {
    let paths = [options.baseline.as_path(), options.current.as_path()];
    let delivery = Delivery::for_files(&options.output, ReportFormat::Console, Contents::Verdicts, &paths)?;
    let config = crate::config::nearest()?;
    let thresholds = |function: &str| options.gate.settings().or(config.for_function(function)).thresholds();
    let baseline = ComparableFile::read(&options.baseline)?;
    let current = ComparableFile::read(&options.current)?;
    let verdicts = match (baseline.operand(), current.operand()) {
        (Operand::Report(baseline), Operand::Report(current)) => {
            let round_trips =
                if options.fail_on_round_trips { RoundTrips::Gated } else { RoundTrips::Advisory };
            comparison::compare(baseline, current, thresholds, round_trips)
        }
        _ if options.fail_on_round_trips => Err(comparison::no_round_trips("a file has only a wall time")),
        // Two full results are told apart by their run ids. A file that holds only a wall time has no such
        // id, so only the paths can show that it is being compared with itself.
        _ if is_same_file(&options.baseline, &options.current) => {
            Err(Error::refusal("a file would be compared with itself", "give the baseline and a new result"))
        }
        (baseline, current) => {
            comparison::compare_by_threshold(baseline, current, |function| thresholds(function).runtime)
        }
    };
    let Verdicts { comparisons, warnings } = verdicts.map_err(|error| {
        error.within(&format!(
            "cannot compare {} with {}",
            options.baseline.display(),
            options.current.display()
        ))
    })?;
    let environment = match (current.operand(), baseline.operand()) {
        (Operand::Report(report), _) | (_, Operand::Report(report)) => report.environment().clone(),
        _ => perfx_host::machine::environment("unknown".to_owned()),
    };
    // A benchmark that has failed to run must not pass as one that is merely absent.
    let unmeasured = match current.operand() {
        Operand::Report(Report::Benchmark(run)) => run.unmeasured.clone(),
        _ => Vec::new(),
    };
    let run = Run { unmeasured, warnings, ..Run::new(environment) };
    let report = delivery::comparison_report(ComparisonRun { run, comparisons });
    delivery.deliver_verdicts(&report, options.gate.fail_on_inconclusive)
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    matches!((one.canonicalize(), other.canonicalize()), (Ok(one), Ok(other)) if one == other)
}
