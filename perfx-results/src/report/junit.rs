//! Comparisons as JUnit XML: a test case for each.

use super::comparison::{sentence, subject};
use crate::model::Report;
use crate::model::comparison::{Comparison, Verdict};
use crate::text::printable;

fn escape(text: &str) -> String {
    let text = printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

pub fn render(report: &Report, fails_on_inconclusive: bool) -> String {
    let element = |one: &Comparison| match one.verdict {
        verdict if verdict.fails(fails_on_inconclusive) => Some("failure"),
        Verdict::Inconclusive => Some("skipped"),
        _ => None,
    };
    let count = |name| report.comparisons().iter().filter(|one| element(one) == Some(name)).count();
    let counts =
        format!(r#"tests="{}" failures="{}" errors="0""#, report.comparisons().len(), count("failure"));
    let mut lines = vec![
        r#"<?xml version="1.0" encoding="UTF-8"?>"#.to_owned(),
        format!("<testsuites {counts}>"),
        format!(r#"  <testsuite name="perfx" {counts} skipped="{}">"#, count("skipped")),
    ];
    for one in report.comparisons() {
        let said = escape(&format!("{}: {}", one.verdict.name(), sentence(one)));
        lines.push(format!(
            r#"    <testcase classname="{}" name="{}">"#,
            escape(&one.function),
            escape(&subject(one))
        ));
        lines.extend(element(one).map(|name| format!(r#"      <{name} message="{said}"/>"#)));
        lines.extend([format!("      <system-out>{said}</system-out>"), "    </testcase>".to_owned()]);
    }
    let warnings: Vec<String> = report.warnings().iter().map(|warning| escape(warning)).collect();
    lines.push(format!(
        "    <system-err>{}</system-err>\n  </testsuite>\n</testsuites>\n",
        warnings.join("\n")
    ));
    lines.join("\n")
}
