//! A report as one page that needs nothing else.

use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, UndefinedBehavior, Value, context};

use super::document::Document;
use crate::error::{Context, Result};

fn fill(document: &Document) -> std::result::Result<String, minijinja::Error> {
    let mut templates = Environment::new();
    templates.set_auto_escape_callback(|_| AutoEscape::Html);
    templates.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    templates.add_template("page", include_str!("page.html"))?;
    templates.add_template("blocks", include_str!("blocks.html"))?;
    templates.get_template("page")?.render(context! {
        document => Value::from(Serde(document)),
        style => Value::from_safe_string(include_str!("page.css").to_owned()),
        script => Value::from_safe_string(include_str!("page.js").to_owned()),
        // The page's policy runs only what carries it, and no name in a result can know it.
        nonce => uuid::Uuid::new_v4().simple().to_string(),
    })
}

pub fn render(document: &Document) -> Result<String> {
    Ok(fill(document).or_fail("write HTML")? + "\n")
}
