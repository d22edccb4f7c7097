//! The values that the user asks for with `--capture`, `--group-by` and `--size`.

use std::str::FromStr;
use std::sync::Arc;

use perfx_results::error::{Error, Result};
use perfx_results::text::{printable, some_of};

use super::expression::{Expression, Step};
use super::secrets::looks_like_a_secret;

pub const MAX_CAPTURES: usize = 8;
/// This name stands for what a call returns, unless the function has an argument of the name.
const RESULT: &str = "result";
/// This name always stands for what a call returns, since no argument can have it.
const RETURN: &str = "return";
const MAX_FUNCTIONS_LISTED: usize = 5;
const MAX_ARGUMENTS_LISTED: usize = 30;

/// An expression as the user writes it: a path, or the `len()` of one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ValueExpression {
    /// What the user typed, which is the value's key in a result.
    pub text: String,
    pub path: Expression,
    pub takes_length: bool,
}

impl FromStr for ValueExpression {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        let text = text.trim();
        let Some(inside) = text.strip_prefix("len(") else {
            return Ok(Self { text: text.to_owned(), path: text.parse()?, takes_length: false });
        };
        let inside = inside.strip_suffix(')').ok_or("len( must be closed at the end of the expression")?;
        Ok(Self { text: text.to_owned(), path: inside.parse()?, takes_length: true })
    }
}

impl ValueExpression {
    fn has_secret_name(&self) -> bool {
        let names = self.path.steps.iter().filter_map(|step| match step {
            Step::Attribute(name) | Step::Key(name) => Some(name),
            Step::Index(_) => None,
        });
        names.chain([&self.path.variable]).any(|name| looks_like_a_secret(name, self.takes_length))
    }

    /// Returns whether the path begins at what a function with these `arguments` returns.
    pub fn is_of_result(&self, arguments: &[String]) -> bool {
        let variable = &self.path.variable;
        variable == RETURN || variable == RESULT && !arguments.contains(variable)
    }

    fn applies_to(&self, arguments: &[String]) -> bool {
        self.is_of_result(arguments) || arguments.contains(&self.path.variable)
    }
}

/// One expression, and what the user wants its value for.
#[derive(Debug)]
pub struct RequestedValue {
    /// The value's position among those of the trace.
    pub index: usize,
    pub expression: ValueExpression,
    /// Whether a name in the expression looks like that of a secret. Such a value is never read.
    pub is_redacted: bool,
    pub is_group_key: bool,
    pub is_size: bool,
}

#[derive(Debug, Default)]
pub struct RequestedValues(pub Vec<Arc<RequestedValue>>);

impl RequestedValues {
    pub fn new(
        captures: &[ValueExpression],
        group_key: Option<&ValueExpression>,
        size: Option<&ValueExpression>,
    ) -> Result<Self> {
        if captures.len() > MAX_CAPTURES {
            return Err(Error::refusal(
                format!("--capture is given {} times, and the limit is {MAX_CAPTURES}", captures.len()),
                "trace again for the others",
            ));
        }
        let mut values: Vec<Arc<RequestedValue>> = Vec::new();
        for expression in group_key.into_iter().chain(size).chain(captures) {
            if values.iter().all(|known| known.expression != *expression) {
                values.push(Arc::new(RequestedValue {
                    index: values.len(),
                    expression: expression.clone(),
                    is_redacted: expression.has_secret_name(),
                    is_group_key: group_key == Some(expression),
                    is_size: size == Some(expression),
                }));
            }
        }
        Ok(Self(values))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the values that are read in a function with these `arguments`.
    pub fn of_function(&self, arguments: &[String]) -> Vec<Arc<RequestedValue>> {
        self.0.iter().filter(|value| value.expression.applies_to(arguments)).cloned().collect()
    }

    /// Refuses an expression that applies to none of the `functions`, each of which is a name with its arguments.
    pub fn check<'a>(&self, functions: impl Iterator<Item = (&'a str, &'a [String])>) -> Result<()> {
        let mut functions: Vec<_> = functions.collect();
        functions.sort_unstable();
        functions.dedup();
        let is_unused = |expression: &&ValueExpression| {
            !functions.iter().any(|(_, arguments)| expression.applies_to(arguments))
        };
        let Some(unused) = self.0.iter().map(|value| &value.expression).find(is_unused) else {
            return Ok(());
        };
        let cause = format!(
            "cannot read {}: no traced function has an argument named {}",
            printable(&unused.text),
            unused.path.variable
        );
        if functions.is_empty() {
            return Err(Error::refusal(cause, "name a Python function with --func"));
        }
        let signature = |(name, arguments): &(&str, &[String])| {
            printable(&format!("{name}({})", some_of(arguments, MAX_ARGUMENTS_LISTED)))
        };
        let signatures: Vec<String> = functions.iter().map(signature).collect();
        let listed = some_of(&signatures, MAX_FUNCTIONS_LISTED);
        Err(Error::refusal(
            cause,
            format!("begin the expression with `{RESULT}`, or with an argument of {listed}"),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz::{self, pick};

    fn requested(texts: &[&str]) -> RequestedValues {
        let captures: Vec<ValueExpression> = texts.iter().map(|text| text.parse().unwrap()).collect();
        RequestedValues::new(&captures, None, None).unwrap()
    }

    #[test]
    fn an_expression_needs_one_function_with_its_argument() {
        let arguments = ["self".to_owned(), "order".to_owned()];
        let check = |texts| requested(texts).check([("a.f", &arguments[..]), ("a.g", &[])].into_iter());
        assert!(check(&["len(order.lines)", "result", "return.id"]).is_ok());
        let refusal = check(&["order", "ordr.id"]).unwrap_err();
        assert!(refusal.cause.ends_with("named ordr") && refusal.fix.ends_with("a.f(self, order), a.g()"));
    }

    #[test]
    fn an_argument_can_take_the_name_of_the_result() {
        let values = requested(&["result", "return"]);
        let of_result = values.0.iter().map(|value| value.expression.is_of_result(&["result".to_owned()]));
        assert_eq!(of_result.collect::<Vec<_>>(), [false, true]);
    }

    #[test]
    fn any_name_on_the_path_can_make_a_value_secret() {
        let values = requested(&["token.id", "user.password", "env['HTTP_COOKIE'][0]", "user.name[0]"]);
        let redacted: Vec<bool> = values.0.iter().map(|value| value.is_redacted).collect();
        assert_eq!(redacted, [true, true, true, false]);
    }

    #[test]
    fn fuzz_the_expression_parser() {
        const VALID: [&str; 3] =
            [r#"len(scope["a].b"].päth[-1]['"'])"#, "result.a.b.c.d.e.f.g", "x[2147483647]"];
        const PIECES: [&str; 14] =
            [".", "[", "]", "(", ")", "len(", "'", "\"", "\\", "-", "9", "𠀀", " ", "\0"];
        fuzz::run(20_000, |random| {
            let valid = pick(random, &VALID).as_bytes();
            let mut text = String::from_utf8_lossy(&fuzz::bytes(random, valid)).into_owned();
            for _ in 0..random.u8(..3) {
                let at = text.floor_char_boundary(random.usize(..=text.len()));
                text.insert_str(at, PIECES[random.usize(..PIECES.len())]);
            }
            let Ok(parsed) = text.parse::<ValueExpression>() else { return false };
            assert_eq!(parsed.path.to_string().parse(), Ok(parsed.path.clone()));
            assert!(crate::cpython::helper_path::compile(&parsed.path, parsed.takes_length).is_some());
            RequestedValues::new(&[parsed], None, None).is_ok()
        });
    }
}
