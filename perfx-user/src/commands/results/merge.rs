//! `perfx merge` combines saved results, as from many workers or hosts, into one.

use std::path::{Path, PathBuf};

use perfx_results::analysis::merge::Merger;
use perfx_results::error::{Error, Result};
use perfx_results::report::{Contents, ReportFormat};

use crate::cli::MergeOptions;
use crate::commands::delivery::Delivery;
use crate::store::ResultFile;

pub fn merge(options: &MergeOptions) -> Result<()> {
    let inputs: Vec<&Path> = options.files.iter().map(PathBuf::as_path).collect();
    let delivery = Delivery::for_files(&options.output, ReportFormat::Json, Contents::Figures, &inputs)?;
    if let [only] = inputs[..] {
        return delivery.deliver_file(&ResultFile::read(only)?);
    }
    let mut merger = Merger::default();
    for path in &inputs {
        let report = ResultFile::read(path)?.report;
        merger.add(report).map_err(|error| {
            error.within(&format!("cannot merge {} with {}", path.display(), inputs[0].display()))
        })?;
    }
    let report =
        merger.finish().ok_or_else(|| Error::refusal("there is nothing to merge", "give some files"))?;
    delivery.deliver_file(&ResultFile::round_trip(report, "the merged result")?)
}
