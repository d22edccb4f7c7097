//! The lines of `/proc/PID/maps`.

use std::ops::Range;

/// A range of a process's address space.
#[derive(Clone)]
pub struct Mapping {
    pub range: Range<u64>,
    pub file_offset: u64,
    /// The inode of the mapped file, or zero for anonymous memory.
    pub inode: u64,
    pub executable: bool,
    /// The file's path, without any " (deleted)" at its end. For memory with no file, this is a name such as
    /// `[stack]`, or is empty.
    pub path: String,
}

impl Mapping {
    pub(super) fn parse(line: &str) -> Option<Self> {
        let hexadecimal = |text| u64::from_str_radix(text, 16).ok();
        let mut fields = line.splitn(6, ' ');
        let (start, end) = fields.next()?.split_once('-')?;
        Some(Self {
            range: hexadecimal(start)?..hexadecimal(end)?,
            executable: fields.next()?.contains('x'),
            file_offset: hexadecimal(fields.next()?)?,
            inode: fields.nth(1)?.parse().ok()?,
            path: fields.next().unwrap_or_default().trim_start().trim_end_matches(" (deleted)").to_owned(),
        })
    }

    pub fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// Returns whether `address` lies in this mapping, and can be executed.
    pub fn has_code_at(&self, address: u64) -> bool {
        self.executable && self.range.contains(&address)
    }
}
