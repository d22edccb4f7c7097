//! Parses a path to a value, such as `scope["route"].path`, and follows it in the target without running
//! any code there.

use std::fmt;
use std::str::FromStr;

use perfx_common::hook::expressions::MAX_NAME_CHARACTERS;

use super::objects::{Heap, Object};

/// The helper keeps one more step for a `len()`.
const MAX_STEPS: usize = perfx_common::hook::expressions::MAX_STEPS - 1;

/// A variable of a frame, and the steps that lead from it to a value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Expression {
    pub variable: String,
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    /// `.name`
    Attribute(String),
    /// `["key"]`, in a dictionary.
    Key(String),
    /// `[0]`, in a tuple or a list. A negative index counts from the end. The helper also takes it as a dictionary's key.
    Index(i32),
}

impl FromStr for Expression {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (variable, mut rest) = split_name(text.trim())
            .ok_or("an expression must begin with a variable's name, as in request.path")?;
        let mut steps = Vec::new();
        while !rest.is_empty() {
            let step;
            (step, rest) = split_step(rest)?;
            if let Step::Attribute(name) | Step::Key(name) = &step
                && name.chars().count() > MAX_NAME_CHARACTERS
            {
                return Err(format!(
                    "an attribute or a key can have at most {MAX_NAME_CHARACTERS} characters"
                ));
            }
            steps.push(step);
        }
        if steps.len() > MAX_STEPS {
            return Err(format!("the expression has {} steps; use at most {MAX_STEPS}", steps.len()));
        }
        Ok(Self { variable: variable.to_owned(), steps })
    }
}

/// Splits `text` after the Python name with which it begins.
fn split_name(text: &str) -> Option<(&str, &str)> {
    if !text.starts_with(|first: char| first.is_alphabetic() || first == '_') {
        return None;
    }
    let end = text.find(|letter: char| !letter.is_alphanumeric() && letter != '_');
    Some(text.split_at(end.unwrap_or(text.len())))
}

/// Parses the step with which `text` begins, and returns it with the rest of the text.
fn split_step(text: &str) -> Result<(Step, &str), String> {
    if let Some(after_dot) = text.strip_prefix('.') {
        let (name, rest) = split_name(after_dot).ok_or("a dot must be followed by an attribute's name")?;
        return Ok((Step::Attribute(name.to_owned()), rest));
    }
    if text.starts_with('(') {
        return Err(
            "perfx runs no code, so the only call is one len() around the whole expression".to_owned()
        );
    }
    let Some(inside) = text.strip_prefix('[') else {
        return Err(format!("expected .attribute, [\"key\"] or [0], but found {text:?}"));
    };
    if let Some(quote) = inside.chars().next().filter(|first| matches!(first, '"' | '\'')) {
        let (key, rest) = inside[1..].split_once(quote).ok_or("a key lacks its closing quote")?;
        if key.contains('\\') {
            return Err("a key cannot have a backslash; write its characters as they are".to_owned());
        }
        let rest = rest.strip_prefix(']').ok_or("a key must be followed by ]")?;
        return Ok((Step::Key(key.to_owned()), rest));
    }
    let (index, rest) = inside.split_once(']').ok_or("a [ lacks its ]")?;
    let index = index.parse().map_err(|_| {
        format!("{index:?} is not an index; write a whole number, or put a key in quotes, as in [\"key\"]")
    })?;
    Ok((Step::Index(index), rest))
}

impl fmt::Display for Expression {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.variable)?;
        self.steps.iter().try_for_each(|step| match step {
            Step::Attribute(name) => write!(formatter, ".{name}"),
            Step::Key(key) if key.contains('"') => write!(formatter, "['{key}']"),
            Step::Key(key) => write!(formatter, "[\"{key}\"]"),
            Step::Index(index) => write!(formatter, "[{index}]"),
        })
    }
}

impl Heap<'_> {
    /// Returns the value of `expression` in the frame at this address. Returns `None` if the variable is
    /// unbound, or if a step leads nowhere or needs code to run, as a property does.
    pub fn evaluate(&self, frame: u64, expression: &Expression) -> Option<Object> {
        let offset = self.variable_offset(self.frame_code(frame)?, &expression.variable)?;
        self.follow(self.variable(frame, offset)?, &expression.steps)
    }

    /// Returns the value to which `steps` lead from `start`.
    pub fn follow(&self, start: Object, steps: &[Step]) -> Option<Object> {
        steps.iter().try_fold(start, |object, step| match step {
            Step::Attribute(name) => self.attribute_value(object, name),
            Step::Key(key) => self.dict_item(object, key),
            Step::Index(index) => self.item(object, *index),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_step_is_parsed_and_written_back() {
        let text = r#"scope["a].b"].päth[-1]['"']"#;
        let expression: Expression = text.parse().unwrap();
        let steps = [
            Step::Key("a].b".to_owned()),
            Step::Attribute("päth".to_owned()),
            Step::Index(-1),
            Step::Key("\"".to_owned()),
        ];
        assert_eq!((expression.variable.as_str(), &expression.steps[..]), ("scope", &steps[..]));
        assert_eq!(expression.to_string(), text);
    }

    #[test]
    fn an_error_says_what_is_wrong() {
        for (text, expected) in [
            ("", "must begin with a variable"),
            ("0.a", "must begin with a variable"),
            ("a.", "attribute's name"),
            ("a.b()", "runs no code"),
            ("a + 1", "but found \" + 1\""),
            ("a[key]", "in quotes"),
            ("a[0", "lacks its ]"),
            ("a['b]", "closing quote"),
            ("a['b'", "followed by ]"),
            (r"a['\n']", "backslash"),
            ("a.b.c.d.e.f.g.h.i.j", "9 steps"),
        ] {
            let error = text.parse::<Expression>().unwrap_err();
            assert!(error.contains(expected), "{text}: {error}");
        }
    }
}
