//! Parses the bytes of a record from the ring buffer.

use bytemuck::Pod;
use perfx_common::telemetry::marks::{StackHeader, TextHeader};
use perfx_common::telemetry::peer::PeerHeader;
use perfx_common::telemetry::stack::StackFrame;

/// Parses the start of a record as a `T`. Returns `None` if the record is too short.
pub fn parse<T: Pod>(bytes: &[u8]) -> Option<T> {
    bytemuck::try_pod_read_unaligned(bytes.get(..size_of::<T>())?).ok()
}

/// Parses a record that holds a stack into its header and its frames, the innermost first.
pub fn parse_stack(bytes: &[u8]) -> Option<(StackHeader, &[StackFrame])> {
    let header = parse(bytes)?;
    let frames = bytemuck::try_cast_slice(bytes.get(size_of::<StackHeader>()..)?).ok()?;
    Some((header, frames))
}

/// Parses a record that holds text into its header and that text.
pub fn parse_text(bytes: &[u8]) -> Option<(TextHeader, &[u8])> {
    Some((parse(bytes)?, bytes.get(size_of::<TextHeader>()..)?))
}

/// Parses a record that names a peer into its header and that name.
pub fn parse_peer(bytes: &[u8]) -> Option<(PeerHeader, &[u8])> {
    Some((parse(bytes)?, bytes.get(size_of::<PeerHeader>()..)?))
}
