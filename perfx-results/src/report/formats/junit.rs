//! Writes a comparison as JUnit XML, with a test case for each verdict and each unmeasured benchmark.

use std::io;

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use crate::error::{Context, Result};
use crate::model::comparison::{Comparison, Verdict};
use crate::model::unmeasured::Unmeasured;
use crate::model::{Measurements, Report};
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
const ERROR: &str = "error";
const SKIPPED: &str = "skipped";

type Xml = Writer<Vec<u8>>;

/// Replaces the characters that XML forbids even when they are escaped. The writer escapes the markup.
fn allowed_in_xml(text: &str) -> String {
    printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

struct TestCase<'a> {
    function: &'a str,
    name: String,
    /// The element that marks the test case as not having passed.
    outcome: Option<&'static str>,
    message: String,
    /// The lines of a failed benchmark's traceback.
    output: &'a str,
}

impl<'a> TestCase<'a> {
    fn of_verdict(compared: &'a Comparison, options: RenderOptions) -> Self {
        let outcome = match compared.verdict {
            _ if compared.fails(options.fails_on_inconclusive) => Some(FAILURE),
            // A regression that does not fail is advisory.
            Verdict::Inconclusive | Verdict::Regressed => Some(SKIPPED),
            Verdict::Improved | Verdict::Unchanged => None,
        };
        let message = format!("{}: {}", compared.verdict.name(), comparison::sentence(compared));
        Self {
            function: &compared.function,
            name: comparison::subject(compared),
            outcome,
            message,
            output: "",
        }
    }

    fn of_unmeasured(unmeasured: &'a Unmeasured) -> Self {
        Self {
            function: &unmeasured.function,
            name: unmeasured.function.clone(),
            outcome: Some(if unmeasured.has_failed() { ERROR } else { SKIPPED }),
            message: format!("{}: {}", unmeasured.status.name(), unmeasured.explanation()),
            output: if unmeasured.has_failed() { &unmeasured.output } else { "" },
        }
    }

    fn write(&self, xml: &mut Xml) -> io::Result<()> {
        let message = allowed_in_xml(&self.message);
        let output: Vec<String> = self.output.lines().map(allowed_in_xml).collect();
        xml.create_element("testcase")
            .with_attribute(("classname", &*allowed_in_xml(self.function)))
            .with_attribute(("name", &*allowed_in_xml(&self.name)))
            .write_inner_content(|xml| {
                if let Some(name) = self.outcome {
                    let element = xml.create_element(name).with_attribute(("message", &*message));
                    if output.is_empty() {
                        element.write_empty()?;
                    } else {
                        element.write_text_content(BytesText::new(&output.join("\n")))?;
                    }
                }
                xml.create_element("system-out").write_text_content(BytesText::new(&message))?;
                Ok(())
            })?;
        Ok(())
    }
}

fn test_cases(report: &Report, options: RenderOptions) -> Vec<TestCase<'_>> {
    let mut cases: Vec<TestCase> =
        report.comparisons().iter().map(|compared| TestCase::of_verdict(compared, options)).collect();
    if let Measurements::Timed(run) = report.measurements() {
        cases.extend(run.unmeasured.iter().map(TestCase::of_unmeasured));
    }
    // Without a baseline, a benchmark passes by running.
    if let Report::Benchmark(run) = report {
        cases.extend(run.functions.iter().map(|function| TestCase {
            function: &function.name,
            name: function.name.clone(),
            outcome: None,
            message: "measured".to_owned(),
            output: "",
        }));
    }
    cases
}

fn write_suite_content(xml: &mut Xml, report: &Report, cases: &[TestCase]) -> io::Result<()> {
    for case in cases {
        case.write(xml)?;
    }
    let warnings: Vec<String> = report.warnings().iter().map(|warning| allowed_in_xml(warning)).collect();
    xml.create_element("system-err").write_text_content(BytesText::new(&warnings.join("\n")))?;
    Ok(())
}

fn write_document(xml: &mut Xml, report: &Report, options: RenderOptions) -> io::Result<()> {
    let cases = test_cases(report, options);
    let number_with = |element| cases.iter().filter(|case| case.outcome == Some(element)).count().to_string();
    let tests = cases.len().to_string();
    let failures = number_with(FAILURE);
    let errors = number_with(ERROR);
    let totals = [("tests", &*tests), ("failures", &*failures), ("errors", &*errors)];

    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    xml.create_element("testsuites").with_attributes(totals).write_inner_content(|xml| {
        xml.create_element("testsuite")
            .with_attribute(("name", "perfx"))
            .with_attributes(totals)
            .with_attribute(("skipped", &*number_with(SKIPPED)))
            .write_inner_content(|xml| write_suite_content(xml, report, &cases))?;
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
