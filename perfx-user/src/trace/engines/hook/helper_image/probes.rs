//! Keeps a uprobe on the probe point of each helper that takes traps.

use std::cell::RefCell;
use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::rc::{Rc, Weak};

use perfx_results::error::{Context, Result};

use super::embedded::{IMAGE, offsets};
use crate::trace::backend::Point;
use crate::trace::backend::bpf::loader::BpfObject;
use crate::trace::backend::bpf::uprobes::Uprobes;

/// A file with the helper in it, which has a uprobe for as long as this lives.
pub struct ProbedFile {
    /// The device and the inode of the file.
    id: (u64, u64),
    _uprobe: Uprobes,
}

pub struct HelperProbes<'a> {
    kernel: &'a BpfObject,
    files: RefCell<Vec<Weak<ProbedFile>>>,
}

impl<'a> HelperProbes<'a> {
    pub fn new(kernel: &'a BpfObject) -> Self {
        Self { kernel, files: RefCell::default() }
    }

    /// Makes sure that the helper in `library` has a uprobe.
    pub fn add(&self, library: &File) -> Result<Rc<ProbedFile>> {
        let metadata = library.metadata().or_fail("read the helper's file")?;
        let id = (metadata.dev(), metadata.ino());
        let mut files = self.files.borrow_mut();
        files.retain(|file| file.strong_count() > 0);
        if let Some(known) = files.iter().filter_map(Weak::upgrade).find(|file| file.id == id) {
            return Ok(known);
        }
        // The target may have chosen the file, and a uprobe in any other code could break that code.
        let mut contents = vec![0; IMAGE.len()];
        library.read_exact_at(&mut contents, 0).or_fail("read the helper's file")?;
        if contents != IMAGE {
            return Err("it has been changed").or_fail("use the helper's file");
        }
        let point = Point { offset: offsets().probe, ..Point::default() };
        let mut uprobe = Uprobes::default();
        // The uprobe is for every process that maps the file, so a fork has it from its first call.
        uprobe.add(library, &[point], None, &*self.kernel.uprobe_program("hook")?)?;
        let file = Rc::new(ProbedFile { id, _uprobe: uprobe });
        files.push(Rc::downgrade(&file));
        Ok(file)
    }
}
