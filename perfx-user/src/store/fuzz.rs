//! Spoilt results, through all that `report`, `baseline`, `compare` and `merge` do with one.

use std::fs;

use clap::ValueEnum;
use perfx_results::analysis::{comparison, merge};
use perfx_results::model::Environment;
use perfx_results::model::run::{Run, Thresholds};
use perfx_results::report::{RunFormat, Scope};
use serde_json::{Value, json};

use super::Saved;
use super::runs::Store;
use crate::fuzz::{self, Rng};

fn render(run: &Run, json: &Value, formats: &[RunFormat]) {
    for format in formats {
        // These two say on stderr that they have nothing to show.
        let is_noisy = matches!(format, RunFormat::Pprof | RunFormat::Folded)
            && (json["stacks"]["weights"] == json!([]) || json["stacks"]["is_truncated"] == true);
        if !is_noisy && (*format != RunFormat::Junit || Scope::of(run) == Scope::Verdicts) {
            let _may_refuse = format.render(run, json, true);
        }
    }
}

fn combine(random: &mut Rng, first: &Saved, second: &Saved) {
    let format = [*fuzz::pick(random, RunFormat::value_variants())];
    let thresholds = |_: &str| Thresholds { runtime: 10.0, memory: 10.0, gpu: 10.0 };
    if let Ok(found) = comparison::compare(&first.run, &second.run, thresholds) {
        let empty = Run::new("comparison", Environment::default());
        let run = Run { comparisons: found.comparisons, warnings: found.warnings, ..empty };
        render(&run, &json!(run), &format);
    }
    let mut merger = merge::Merger::default();
    let add = |saved: &Saved| {
        let Saved { run, json } = Saved::of(saved.json.clone(), "its copy")?;
        merger.add(run, json)
    };
    let merged = [first, second].into_iter().try_for_each(add).and_then(|()| merger.finish());
    if let Ok(merged) = merged.and_then(|json| Saved::of(json, "the merged result")) {
        render(&merged.run, &merged.json, &format);
    }
}

fn fuzz_sample(name: &str, cases: u64) {
    let sample = perfx_tests::paths::root().join(format!("tests/samples/{name}.json"));
    let (sound, folder) = (Saved::read(&sample).unwrap(), tempfile::tempdir().unwrap());
    let mut twin = sound.json.clone();
    twin["run_id"] = "another".into();
    let path = folder.path().join(format!("result-1-{}.json", uuid::Uuid::nil().simple()));
    let function = sound.run.functions.first().map_or("", |function| &function.name);
    fuzz::run(cases, |random| {
        fs::write(&path, fuzz::json(random, &twin)).unwrap();
        if random.u8(..4) == 0 {
            let _may_refuse = Store::locate(Some(folder.path())).latest(function, |_, _| true);
        }
        let Ok(spoilt) = Saved::read(&path) else { return false };
        render(&spoilt.run, &spoilt.json, RunFormat::value_variants());
        // Two absurd numbers can overflow where one does not.
        let mut double = spoilt.json.clone();
        double["run_id"] = "a third".into();
        let double = Saved::of(double, "its double").unwrap();
        let pairs = [[&sound, &spoilt], [&spoilt, &sound], [&spoilt, &double]];
        let [first, second] = *fuzz::pick(random, &pairs);
        combine(random, first, second);
        true
    });
}

#[test]
fn fuzz_traces() {
    fuzz_sample("seed-for-fuzzing", 50);
}

#[test]
fn fuzz_other_results() {
    for kind in ["benchmark", "comparison", "complexity", "overhead"] {
        fuzz_sample(&format!("{kind}-v1"), 30);
    }
}
