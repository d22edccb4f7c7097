//! Finds the benchmarks that the targets stand for, and gives each its sides.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use perfx_host::config::Config;
use perfx_results::error::{Error, Result};
use perfx_results::model::unmeasured::{Status, Unmeasured};

use super::unmeasured;
use crate::benchmark::measurement::Measurement;
use crate::benchmark::revisions::{Baseline, Revisions};
use crate::benchmark::subject::{History, Subject, SuiteEntry};
use crate::benchmark::worker::{Batch, Discovery, ModuleFiles, Worker, WorkerResult};
use crate::benchmark::{BenchmarkConfig, Metric};
use crate::cli::BenchmarkOptions;

/// The benchmarks of a run, and those that were found and cannot run.
pub struct Selection<'a> {
    options: &'a BenchmarkOptions,
    file: &'a Config,
    pub measurements: Vec<Measurement>,
    pub unmeasured: Vec<Unmeasured>,
}

/// Splits a target such as `bench.py::test_total` or `bench.py:total` into its file and the rest.
fn split_at_file(target: &str) -> Option<(&Path, &str)> {
    let (file, rest) = target.split_at(target.find(".py:")? + ".py".len());
    Some((Path::new(file), rest))
}

/// Returns what to give the revision's worker for a target that may begin with the path of a file.
fn target_in(baseline: &Baseline, target: &str) -> Option<String> {
    let (file, rest) = split_at_file(target)?;
    Some(format!("{}{rest}", baseline.path_of(file).display()))
}

fn file_or_folder(path: &Path) -> PathBuf {
    path.to_str().and_then(split_at_file).map_or(path, |(file, _)| file).to_owned()
}

impl<'a> Selection<'a> {
    pub fn new(options: &'a BenchmarkOptions, file: &'a Config) -> Self {
        Self { options, file, measurements: Vec::new(), unmeasured: Vec::new() }
    }

    /// Returns the configuration of a benchmark in the working tree.
    pub fn config(&self, subject: Subject) -> BenchmarkConfig {
        let flags = self.options.gate.settings().or(self.options.recording.devices.settings());
        let mut config = self.options.timing.config(subject, flags, self.file);
        config.plan.metric = self.options.metric;
        config
    }

    fn add(&mut self, mut config: BenchmarkConfig, mut others: Vec<Subject>) {
        if config.plan.metric == Metric::Work && std::env::var_os("PYTHONHASHSEED").is_none() {
            // The order of a set of strings, and so the work on it, would differ from one process to the next.
            for subject in others.iter_mut().chain([&mut config.subject]) {
                subject.env.variables.push(("PYTHONHASHSEED".into(), "0".into()));
            }
        }
        self.measurements.push(Measurement::new(&config, others));
    }

    pub fn add_function(&mut self, name: &str, revisions: &mut Revisions) -> Result<()> {
        let config =
            self.config(Subject { env: revisions.current.clone(), ..self.options.timing.subject(name) });
        let named = |name: &String| Subject { name: name.clone(), ..config.subject.clone() };
        let mut others: Vec<Subject> = self.options.vs.iter().map(named).collect();
        if let Some(baseline) = &mut revisions.baseline {
            // A function that fails here fails again in its first round, which reports it.
            if let Ok((module_file, imported)) = imports_of(&config.subject) {
                baseline.share_module(&module_file, &imported)?;
            }
            let name = target_in(baseline, name).unwrap_or(name.to_owned());
            others.push(Subject { env: baseline.env.clone(), ..named(&name) });
        }
        self.add(config, others);
        Ok(())
    }

    pub fn add_suite(&mut self, paths: &[PathBuf], revisions: &mut Revisions) -> Result<()> {
        let keyword = self.options.keyword.as_deref();
        let mut found = Worker::discover(&revisions.current, paths, keyword)?;
        if found.benchmarks.is_empty() && found.problems.is_empty() {
            return Err(nothing_found(paths, keyword));
        }
        let mut baseline_paths: Arc<[PathBuf]> = Arc::new([]);
        let mut old = Discovery::default();
        if let Some(baseline) = &mut revisions.baseline {
            let path_in_baseline =
                |path: &PathBuf| match path.to_str().and_then(|path| target_in(baseline, path)) {
                    Some(test) => test.into(),
                    None => baseline.path_of(path),
                };
            baseline_paths = paths.iter().map(path_in_baseline).collect();
            old = self.suite_of(baseline, &baseline_paths);
            self.add_removed(&old, &found, &baseline.name);
            let files: BTreeSet<PathBuf> = found.benchmarks.iter().map(|one| one.file.clone()).collect();
            let places: Vec<PathBuf> = paths.iter().map(|path| file_or_folder(path)).collect();
            baseline.share_suite(&places, &Vec::from_iter(files))?;
        }

        for file in found.problems.drain(..) {
            self.unmeasured.push(unmeasured::in_working_tree(file.name, file.problem.into()));
        }
        let paths: Arc<[PathBuf]> = paths.into();
        let old_names: BTreeSet<&str> = old.benchmarks.iter().map(|one| one.name.as_str()).collect();
        for benchmark in found.benchmarks {
            let has_changed =
                revisions.baseline.as_ref().is_some_and(|baseline| baseline.has_changed(&benchmark.file));
            let history = match (old_names.contains(benchmark.name.as_str()), has_changed) {
                (true, true) => History::Changed,
                (false, true) => History::New,
                // The same code may take its parameters from the library, unless it does not import there.
                (false, false) if !old.has_failures() => History::New,
                (_, false) => History::Same,
            };
            let suite = SuiteEntry {
                harness: benchmark.harness,
                paths: paths.clone(),
                is_peak_memory: benchmark.is_peak_memory,
                history,
            };
            let Subject { freshness, timeout, .. } = self.options.timing.subject("");
            let config = self.config(Subject {
                name: benchmark.name,
                env: revisions.current.clone(),
                suite: Some(suite.clone()),
                freshness,
                timeout,
                ..Subject::default()
            });
            let at_revision = revisions.baseline.as_ref().map(|baseline| Subject {
                env: baseline.env.clone(),
                suite: Some(SuiteEntry { paths: baseline_paths.clone(), ..suite }),
                ..config.subject.clone()
            });
            self.add(config, Vec::from_iter(at_revision));
        }
        Ok(())
    }

    /// Lists the benchmarks of the revision's own suite. That is not going to run, so it may be broken or absent.
    fn suite_of(&self, baseline: &Baseline, paths: &[PathBuf]) -> Discovery {
        let folder = baseline.env.folder.clone().unwrap_or_default();
        let existing: Vec<PathBuf> =
            paths.iter().filter(|path| folder.join(file_or_folder(path)).exists()).cloned().collect();
        Worker::discover(&baseline.env, &existing, self.options.keyword.as_deref()).unwrap_or_default()
    }

    /// Adds a row for each benchmark that the `old` suite has, and the working tree's lacks.
    fn add_removed(&mut self, old: &Discovery, current: &Discovery, revision: &str) {
        // If a file of the working tree does not import, its benchmarks only seem to be gone.
        if current.has_failures() {
            return;
        }
        let names: BTreeSet<&str> = current.benchmarks.iter().map(|one| one.name.as_str()).collect();
        for benchmark in old.benchmarks.iter().filter(|one| !names.contains(one.name.as_str())) {
            self.unmeasured.push(Unmeasured {
                function: benchmark.name.clone(),
                status: Status::OnlyBaseline,
                revision: None,
                reason: format!("it has been removed since {revision}"),
                output: String::new(),
            });
        }
    }
}

/// Calls a function once. Returns the file of its module, and all the modules that it has needed.
fn imports_of(subject: &Subject) -> WorkerResult<(PathBuf, ModuleFiles)> {
    let mut worker = Worker::start(subject)?;
    worker.first_call(&Batch::default(), false)?;
    Ok((worker.loaded.module_file.clone().unwrap_or_default(), worker.module_files()?))
}

fn nothing_found(paths: &[PathBuf], keyword: Option<&str>) -> Error {
    let paths: Vec<String> = paths.iter().map(|path| path.display().to_string()).collect();
    match keyword {
        Some(keyword) => Error::refusal(
            format!("no benchmark in {} matches -k '{keyword}'", paths.join(", ")),
            "change the pattern, or leave -k out",
        ),
        None => Error::refusal(
            format!("there is no benchmark in {}", paths.join(", ")),
            "perfx looks for tests that use the `benchmark` fixture, asv's time_* and peakmem_*, and bench_* \
             functions. Name any other function as MODULE:FUNCTION",
        ),
    }
}
