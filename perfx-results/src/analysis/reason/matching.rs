//! Finds the current side's counterpart of each function and line of the baseline, so that code which has only
//! moved, or has a new name, is not taken for new.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use similar::{Algorithm, DiffOp, capture_diff_slices};

use super::attribution::Line;
use super::profile::{Function, Profile};
use crate::model::comparison::Comparison;
use crate::model::origin::path_in_packages;

/// Two functions with different names are the same if they share this much of their lines.
const MIN_SHARED_LINES: f64 = 0.5;
/// A line is an edited form of another if their texts are this similar.
const MIN_SIMILARITY: f64 = 0.6;
/// Comparing by content takes quadratic time, so it takes this many candidates from each side.
const MAX_CANDIDATES: usize = 200;
const MAX_COMPARED_CHARACTERS: usize = 120;

/// A function or a line of the current side, or one that only the baseline has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Matched<T> {
    Current(T),
    Removed(T),
}

pub struct Matching<'a> {
    profiles: [&'a Profile; 2],
    functions: HashMap<usize, usize>,
    lines: HashMap<Line, Line>,
}

/// Pairs items of two lists, the most similar first, and each at most once.
fn best_pairs<T: Copy>(lists: &[Vec<T>; 2], least: f64, similarity: impl Fn(T, T) -> f64) -> Vec<(T, T)> {
    let mut scored = Vec::new();
    for (left, &old) in lists[0].iter().enumerate().take(MAX_CANDIDATES) {
        for (right, &new) in lists[1].iter().enumerate().take(MAX_CANDIDATES) {
            scored.push((similarity(old, new), left, right));
        }
    }
    scored.retain(|pair| pair.0 >= least);
    scored.sort_by(|one, other| other.0.total_cmp(&one.0));
    let mut taken = [HashSet::new(), HashSet::new()];
    let mut pairs = Vec::new();
    for (_, left, right) in scored {
        if !taken[0].contains(&left) && taken[1].insert(right) {
            taken[0].insert(left);
            pairs.push((lists[0][left], lists[1][right]));
        }
    }
    pairs
}

/// Compares two lines, from 0 to 1. A line that was only extended differs by half of what was added.
fn text_similarity(old: &str, new: &str) -> f64 {
    let texts = [old, new].map(|text| text.chars().take(MAX_COMPARED_CHARACTERS).collect::<String>());
    let [old_length, new_length] = texts.each_ref().map(|text| text.chars().count());
    let edits =
        strsim::levenshtein(&texts[0], &texts[1]) as f64 - old_length.abs_diff(new_length) as f64 / 2.0;
    1.0 - edits / old_length.max(new_length).max(1) as f64
}

/// Each side can have packages of its own, in a different folder.
fn identity(function: &Function) -> (&str, &str) {
    (path_in_packages(&function.file).unwrap_or(&function.file), &function.name)
}

impl<'a> Matching<'a> {
    /// `lines` are those that have a cost or make calls on each side, the costliest first.
    pub fn new(row: &Comparison, profiles: [&'a Profile; 2], lines: &[Vec<Line>; 2]) -> Self {
        let mut matching = Self { profiles, functions: HashMap::new(), lines: HashMap::new() };
        matching.match_functions_by_name();
        matching.match_benchmarks(row);
        matching.match_renamed_functions();
        matching.match_unchanged_lines(lines);
        matching.match_moved_and_edited_lines(lines);
        matching
    }

    /// `side` is 0 for the baseline, and 1 for the current side.
    pub fn function(&self, side: usize, function: usize) -> Matched<usize> {
        if side == 1 {
            return Matched::Current(function);
        }
        self.functions.get(&function).map_or(Matched::Removed(function), |&new| Matched::Current(new))
    }

    pub fn line(&self, side: usize, line: Line) -> Matched<Line> {
        if side == 1 {
            return Matched::Current(line);
        }
        self.lines.get(&line).map_or(Matched::Removed(line), |&new| Matched::Current(new))
    }

    /// Pairs functions by the share of their distinct lines that they have in common.
    fn match_by_content(&mut self, candidates: &[Vec<usize>; 2], least: f64) {
        let bodies = [0, 1].map(|side| {
            let body = |&function: &usize| {
                let lines = self.profiles[side].body(function).into_iter().filter(|line| !line.is_empty());
                (function, lines.collect::<HashSet<&str>>())
            };
            candidates[side].iter().take(MAX_CANDIDATES).map(body).collect::<HashMap<_, _>>()
        });
        self.functions.extend(best_pairs(candidates, least, |old, new| {
            let old = &bodies[0][&old];
            let new = &bodies[1][&new];
            2.0 * old.intersection(new).count() as f64 / (old.len() + new.len()).max(1) as f64
        }));
    }

    fn match_functions_by_name(&mut self) {
        let mut by_name: BTreeMap<(&str, &str), [Vec<usize>; 2]> = BTreeMap::new();
        for (side, profile) in self.profiles.into_iter().enumerate() {
            for (index, function) in profile.functions.iter().enumerate() {
                by_name.entry(identity(function)).or_default()[side].push(index);
            }
        }
        // Lambdas share a name, and before Python 3.11 so do the methods of different classes. Those whose
        // contents do not tell them apart are paired in the order of the file.
        for mut namesakes in by_name.into_values() {
            for (profile, functions) in self.profiles.into_iter().zip(&mut namesakes) {
                functions.sort_by_key(|&function| profile.functions[function].first_line);
            }
            if let ([old], [new]) = (&namesakes[0][..], &namesakes[1][..]) {
                self.functions.insert(*old, *new);
            } else {
                self.match_by_content(&namesakes, 0.0);
            }
        }
    }

    /// Under `--vs`, the two functions correspond whatever they contain, unless one side runs both.
    fn match_benchmarks(&mut self, row: &Comparison) {
        let find = |profile: &Profile, name: &str| {
            let name = name.replace(':', ".");
            (0..profile.functions.len()).find(|&function| profile.dotted_name(function) == name)
        };
        if let Some(old) = row.against.as_ref().and_then(|against| find(self.profiles[0], against))
            && let Some(new) = find(self.profiles[1], &row.function)
            && !self.functions.values().any(|&matched| matched == new)
        {
            self.functions.entry(old).or_insert(new);
        }
    }

    fn match_renamed_functions(&mut self) {
        let matched: [HashSet<usize>; 2] =
            [self.functions.keys().copied().collect(), self.functions.values().copied().collect()];
        let candidates = [0, 1].map(|side| {
            let functions = &self.profiles[side].functions;
            let is_candidate = |index: &usize| functions[*index].is_own() && !matched[side].contains(index);
            (0..functions.len()).filter(is_candidate).collect()
        });
        self.match_by_content(&candidates, MIN_SHARED_LINES);
    }

    /// Compares the two sources of each function. Without them, a line keeps its distance from the `def`.
    fn match_unchanged_lines(&mut self, lines: &[Vec<Line>; 2]) {
        let [baseline, current] = self.profiles;
        let mut numbers: BTreeMap<usize, BTreeSet<u32>> = BTreeMap::new();
        for line in &lines[0] {
            numbers.entry(line.function).or_default().insert(line.number);
        }
        // A replaced line whose text the current side still runs may have moved, which is decided later.
        let moved: HashSet<&str> =
            lines[1].iter().map(|line| current.text(line.function, line.number)).collect();
        for (old, numbers) in numbers {
            let Some(&new) = self.functions.get(&old) else { continue };
            let old_start = baseline.functions[old].first_line;
            let new_start = current.functions[new].first_line;
            let mut link = |old_offset: usize, new_offset: usize| {
                self.lines.insert(
                    Line { function: old, number: old_start.saturating_add(old_offset as u32) },
                    Line { function: new, number: new_start.saturating_add(new_offset as u32) },
                );
            };
            let bodies = [baseline.body(old), current.body(new)];
            if bodies.iter().any(Vec::is_empty) {
                for offset in numbers.into_iter().filter_map(|number| number.checked_sub(old_start)) {
                    link(offset as usize, offset as usize);
                }
                continue;
            }
            for step in capture_diff_slices(Algorithm::Myers, &bodies[0], &bodies[1]) {
                match step {
                    DiffOp::Equal { old_index, new_index, len } => {
                        (0..len).for_each(|offset| link(old_index + offset, new_index + offset));
                    }
                    // A single line that is replaced in place is the same line, however much it has changed.
                    DiffOp::Replace { old_index, old_len: 1, new_index, new_len: 1 }
                        if !moved.contains(bodies[0][old_index]) =>
                    {
                        link(old_index, new_index);
                    }
                    _ => {}
                }
            }
        }
    }

    /// Pairs the remaining lines that have the same text anywhere, or a similar one in the same function.
    fn match_moved_and_edited_lines(&mut self, lines: &[Vec<Line>; 2]) {
        let [baseline, current] = self.profiles;
        let taken: HashSet<Line> = self.lines.values().copied().collect();
        let candidates = [
            lines[0].iter().copied().filter(|line| !self.lines.contains_key(line)).collect(),
            lines[1].iter().copied().filter(|line| !taken.contains(line)).collect(),
        ];
        self.lines.extend(best_pairs(&candidates, MIN_SIMILARITY, |old: Line, new: Line| {
            let old_text = baseline.text(old.function, old.number);
            let new_text = current.text(new.function, new.number);
            let is_same_function = self.functions.get(&old.function) == Some(&new.function);
            match (old_text == new_text, is_same_function) {
                _ if old_text.is_empty() => 0.0,
                (true, true) => 2.0,
                (true, false) => 1.0,
                (false, true) => text_similarity(old_text, new_text),
                (false, false) => 0.0,
            }
        }));
    }
}
