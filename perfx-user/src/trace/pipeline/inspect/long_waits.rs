//! Names what an open call has been waiting for, which the kernel programs report only when the wait has ended.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use perfx_common::telemetry::Cause;
use perfx_results::model::blocker::Blocker;

use super::exchanges::is_sent_by;
use super::samples::Sample;
use crate::cpython::live::{Position, Snapshot};
use crate::process::{Pid, tcp_peer};
use crate::trace::backend::CallInProgress;
use crate::trace::pipeline::correlate::Correlator;
use crate::trace::pipeline::symbolize::peer_names;

/// Finds the peer or the file that `sample`, which is the call's latest, waits for.
pub fn blocker(
    call: &CallInProgress,
    pid: Pid,
    sample: &Sample,
    position: &Position,
    snapshot: &Snapshot,
    correlator: &mut Correlator,
) -> Option<Blocker> {
    let socket = match sample.cause {
        Cause::Network | Cause::Disk => {
            let link = snapshot.awaited_descriptor(position.thread?)?;
            let target = fs::read_link(&link).ok()?;
            if target.is_absolute() {
                return Some(Blocker::File(target.to_string_lossy().into_owned()));
            }
            fs::metadata(link).ok().filter(|file| file.file_type().is_socket())?.ino()
        }
        Cause::Suspended if sample.may_await_socket => {
            let sent = correlator.exchanges.sent(call.process, sample.from_ns..=sample.at_ns);
            let unanswered =
                sent.filter(|exchange| exchange.reply.is_none() && is_sent_by(exchange, call, sample.root));
            unanswered.last()?.key.socket
        }
        _ => return None,
    };
    Some(Blocker::Peer(peer_names::tcp(&tcp_peer(pid, socket)?)))
}
