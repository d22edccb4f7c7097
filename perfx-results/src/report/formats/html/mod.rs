//! Writes a page as one HTML file, with its style and its script inside, so that it works offline.

use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, UndefinedBehavior, Value, context};

use crate::error::{Context, Result};
use crate::report::format_definition::{Definition, Rendered, Renderer};
use crate::report::page::Page;
use crate::report::view::elements::View;

pub const FORMAT: Definition = Definition {
    name: "html",
    aliases: &[],
    help: "One page with charts, which works offline",
    noun: "HTML",
    extensions: &[".html", ".htm"],
    is_binary: false,
    renderer: Renderer::View(render),
};

fn fill_templates(page: &Page) -> std::result::Result<String, minijinja::Error> {
    let mut templates = Environment::new();
    templates.set_auto_escape_callback(|_| AutoEscape::Html);
    templates.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    templates.add_template("page", include_str!("page.html"))?;
    templates.add_template("blocks", include_str!("blocks.html"))?;
    templates.get_template("page")?.render(context! {
        page => Value::from(Serde(page)),
        style => Value::from_safe_string(include_str!("page.css").to_owned()),
        script => Value::from_safe_string(include_str!("page.js").to_owned()),
        // The page's Content-Security-Policy allows only the style and the script that carry this
        // nonce, which no name in a result can predict.
        nonce => uuid::Uuid::new_v4().simple().to_string(),
    })
}

fn render(view: View) -> Result<Rendered> {
    let html = fill_templates(&view.into()).or_fail("write HTML")?;
    Ok((html + "\n").into())
}
