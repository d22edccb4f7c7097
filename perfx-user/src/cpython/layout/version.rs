//! Finds out which version of CPython a process runs.

use std::fmt;

use perfx_common::python::ReadMemory as _;

use crate::elf::symbols::Module;
use crate::process::Memory;

const MAX_BSS_BYTES: u64 = 4 << 20;
/// This is the lowest byte of `Py_Version` in a final release.
const FINAL_RELEASE: u8 = 0xf0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version {
    pub major: u32,
    pub minor: u32,
    pub patch: u32,
    pub is_prerelease: bool,
    pub is_free_threaded: bool,
}

impl Version {
    /// Reads the version of the CPython in `module`, which is its executable or its shared library.
    pub fn read(memory: &Memory, module: &Module) -> Option<Self> {
        if let Some(address) = module.find(memory, "Py_Version") {
            let [level, patch, minor, major] = memory.int(address, 0)?.to_le_bytes();
            return Some(Self {
                major: major.into(),
                minor: minor.into(),
                patch: patch.into(),
                is_prerelease: level != FINAL_RELEASE,
                is_free_threaded: module.find(memory, "_Py_DecRefShared").is_some(),
            });
        }
        // Before 3.11 no symbol gives the version, so this searches for the static buffer of `sys.version`.
        let length = module.bss.end.wrapping_sub(module.bss.start).min(MAX_BSS_BYTES);
        let bss: Vec<u8> = memory.array(module.bss.start, length as usize)?;
        (0..bss.len())
            .filter(|&at| matches!(bss[at..], [b'2' | b'3', b'.', ..]))
            .find_map(|at| Self::parse(&bss[at..]))
    }

    /// Packs a supported version into the number that the eBPF programs pass around. It is never zero.
    pub fn number(self) -> u32 {
        self.minor << 16 | self.patch << 8 | u32::from(self.is_free_threaded)
    }

    /// Unpacks the result of [`Self::number`].
    pub fn numbered(number: u32) -> Self {
        Self {
            major: 3,
            minor: number >> 16,
            patch: number >> 8 & 0xff,
            is_prerelease: false,
            is_free_threaded: number & 1 != 0,
        }
    }

    /// Reads the start of a text like "3.10.2 (main, ..." or "3.9.0rc1 | packaged by ...".
    fn parse(text: &[u8]) -> Option<Self> {
        let space = text.iter().take(16).position(|&byte| byte == b' ')?;
        if !matches!(text.get(space + 1), Some(b'(' | b'|')) {
            return None;
        }
        let mut parts = str::from_utf8(&text[..space]).ok()?.trim_end_matches('+').splitn(3, '.');
        let major = parts.next()?.parse().ok()?;
        let minor = parts.next()?.parse().ok()?;
        let rest = parts.next()?;
        let patch = rest.split(char::is_alphabetic).next()?;
        Some(Self {
            major,
            minor,
            patch: patch.parse().ok()?,
            is_prerelease: patch != rest,
            is_free_threaded: false,
        })
    }
}

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let suffix = if self.is_prerelease { " (pre-release)" } else { "" };
        let build = if self.is_free_threaded { " (free-threaded)" } else { "" };
        write!(formatter, "{}.{}.{}{build}{suffix}", self.major, self.minor, self.patch)
    }
}

#[cfg(test)]
mod tests {
    use super::Version;

    #[test]
    fn version_texts_are_told_from_other_numbers() {
        let parse = |text: &str| Version::parse(text.as_bytes()).map(|version| version.to_string());
        assert_eq!(parse("3.10.12+ (main, Jun").as_deref(), Some("3.10.12"));
        assert_eq!(parse("3.9.0rc1 | packaged").as_deref(), Some("3.9.0 (pre-release)"));
        assert_eq!([parse("3.9.1 is out"), parse("3.14 (pi)"), parse("3.9.1")], [None, None, None]);
    }
}
