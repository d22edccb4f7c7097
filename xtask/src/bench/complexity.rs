//! Measures how often `perfx complexity` finds the right model.

use perfx_tests::project::Project;

use super::row;
use super::statistics::verdict;

pub fn known_functions() {
    let project = Project::with(&["known_complexity.py"]);
    let known = project.ask("import known_complexity, json; print(json.dumps(known_complexity.KNOWN))");
    let mut right = 0;
    let mut among = 0;
    let mut most = 0;
    let mut misses = Vec::new();
    for case in known.as_array().expect("a list") {
        let [name, model, workload] = [0, 1, 2].map(|index| case[index].as_str().expect("text"));
        let result = project
            .run(&format!(
                "complexity known_complexity:{name} --workload |{workload}| --timing-only --no-save --format json"
            ))
            .json();
        let found = &result["functions"][0]["complexity"];
        let candidates = found["candidates"].as_array().expect("a list");
        right += usize::from(found["best_model"] == model);
        among += usize::from(candidates.iter().any(|candidate| candidate == model));
        most = most.max(candidates.len());
        if found["best_model"] != model {
            misses.push(format!("; {name} is {model}, and got {}", found["candidates"]));
        }
    }
    row(
        "functions of 24 whose `best_model` is right",
        &format!("{right}{}", misses.concat().replace('"', "")),
        "at least 21",
        verdict(right >= 21, true),
    );
    row("those with the truth among the `candidates`", &among.to_string(), "24", verdict(among == 24, true));
    row("the most candidates for one", &most.to_string(), "at most 3", verdict(most <= 3, true));
}
