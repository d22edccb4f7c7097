//! Writes a comparison as JUnit XML, with a test case for each verdict.

use std::io;

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use crate::error::{Context, Result};
use crate::model::Report;
use crate::model::comparison::{Comparison, Verdict};
use crate::report::comparison;
use crate::report::format_definition::{Definition, RenderOptions, Rendered, Renderer};
use crate::text::printable;

pub const FORMAT: Definition = Definition {
    name: "junit",
    aliases: &[],
    help: "JUnit XML, for a comparison",
    noun: "JUnit XML",
    extensions: &[".xml"],
    is_binary: false,
    renderer: Renderer::Comparison(render),
};

const FAILURE: &str = "failure";
const SKIPPED: &str = "skipped";

type Xml = Writer<Vec<u8>>;

/// Replaces the characters that XML forbids even when they are escaped. The writer escapes the markup.
fn allowed_in_xml(text: &str) -> String {
    printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

/// Names the element that marks a test case as not having passed.
fn outcome(compared: &Comparison, options: RenderOptions) -> Option<&'static str> {
    match compared.verdict {
        _ if compared.fails(options.fails_on_inconclusive) => Some(FAILURE),
        // A regression that does not fail is advisory.
        Verdict::Inconclusive | Verdict::Regressed => Some(SKIPPED),
        Verdict::Improved | Verdict::Unchanged => None,
    }
}

fn write_test_case(xml: &mut Xml, compared: &Comparison, options: RenderOptions) -> io::Result<()> {
    let message = allowed_in_xml(&format!("{}: {}", compared.verdict.name(), comparison::sentence(compared)));
    xml.create_element("testcase")
        .with_attribute(("classname", &*allowed_in_xml(&compared.function)))
        .with_attribute(("name", &*allowed_in_xml(&comparison::subject(compared))))
        .write_inner_content(|xml| {
            if let Some(element) = outcome(compared, options) {
                xml.create_element(element).with_attribute(("message", &*message)).write_empty()?;
            }
            xml.create_element("system-out").write_text_content(BytesText::new(&message))?;
            Ok(())
        })?;
    Ok(())
}

fn write_suite_content(xml: &mut Xml, report: &Report, options: RenderOptions) -> io::Result<()> {
    for compared in report.comparisons() {
        write_test_case(xml, compared, options)?;
    }
    let warnings: Vec<String> = report.warnings().iter().map(|warning| allowed_in_xml(warning)).collect();
    xml.create_element("system-err").write_text_content(BytesText::new(&warnings.join("\n")))?;
    Ok(())
}

fn write_document(xml: &mut Xml, report: &Report, options: RenderOptions) -> io::Result<()> {
    let number_with = |element| {
        report
            .comparisons()
            .iter()
            .filter(|compared| outcome(compared, options) == Some(element))
            .count()
            .to_string()
    };
    let tests = report.comparisons().len().to_string();
    let failures = number_with(FAILURE);
    let totals = [("tests", &*tests), ("failures", &*failures), ("errors", "0")];

    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    xml.create_element("testsuites").with_attributes(totals).write_inner_content(|xml| {
        xml.create_element("testsuite")
            .with_attribute(("name", "perfx"))
            .with_attributes(totals)
            .with_attribute(("skipped", &*number_with(SKIPPED)))
            .write_inner_content(|xml| write_suite_content(xml, report, options))?;
        Ok(())
    })?;
    Ok(())
}

fn render(report: &Report, options: RenderOptions) -> Result<Rendered> {
    let mut xml = Writer::new_with_indent(Vec::new(), b' ', 2);
    write_document(&mut xml, report, options).or_fail("write XML")?;
    let mut bytes = xml.into_inner();
    bytes.push(b'\n');
    Ok(Rendered { bytes, warnings: Vec::new() })
}
