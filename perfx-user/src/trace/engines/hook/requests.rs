//! Receives the helper's requests and reports, and sends it the replies.

use std::mem::offset_of;
use std::sync::atomic::Ordering::SeqCst;

use perfx_common::hook::{self, request};
use perfx_common::ring::level;
use perfx_results::error::{Error, Result};
use perfx_results::model::Warning;

use super::engine::{HookEngine, Reply};
use crate::trace::backend::HelperRequest;
use crate::trace::diagnostics::not_probed;
use crate::trace::engines::{Engine, FoundFunctions, Helper};
use crate::trace::ids::FunctionId;

impl Helper for HookEngine<'_> {
    fn handle_request(&mut self, request: HelperRequest) -> FoundFunctions {
        // If the claim fails, the request is meant for another perfx.
        if self.claim().is_err() {
            return FoundFunctions::default();
        }
        let [first, second] = request.arguments;
        match request.question {
            request::MAPPED => {
                let mapped =
                    self.planned_arena.take().map(|planned| self.map_arena(planned, request.arguments));
                if !matches!(mapped, Some(Ok(()))) {
                    self.start_failure = mapped.and_then(Result::err);
                    self.write_field(offset_of!(hook::Mailbox, session), 0_u32);
                }
                self.reply = Some(Reply { serial: request.serial, rules: None });
            }
            request::BLOCK => return self.record_block_verdict(first as usize, second),
            request::STACK_LOW | request::MISSED_EARLIER => self.warn(Warning::DeepRecursion),
            request::STACK_LIMIT => {
                self.send_stack_limit();
                self.reply = Some(Reply { serial: request.serial, rules: None });
            }
            request::TOOL_ID_LOST => {
                let error = Error::refusal(
                    "the program took both spare tool ids of sys.monitoring, 4 and 3, so the helper had to \
                     step aside, and later calls are not counted",
                    "use the watch engine, which needs no id",
                );
                self.warn(not_probed(self.process.pid, &error));
            }
            request::COPY if first < self.context.functions.count() as u64 => {
                return FoundFunctions { functions: vec![FunctionId(first as u16)], are_late: false };
            }
            ..request::FIRST_NOTIFICATION => return self.reply_with_rules(request),
            _ => {}
        }
        FoundFunctions::default()
    }

    fn flush(&mut self) {
        let Some(mailbox) = self.claimed_mailbox() else { return };
        let registry = self.context.functions.registry.lock();
        let definitions = &registry.functions.definitions;
        if !self.is_detaching && self.sent_definitions < definitions.len() {
            mailbox.add_locations(self.session(), definitions, self.sent_definitions);
        }
        if let Some(Reply { serial, rules }) = &self.reply {
            mailbox.answer(*serial, rules.as_deref());
        }
        self.sent_definitions = definitions.len();
        self.reply = None;
    }

    fn is_installed(&self) -> bool {
        self.active_mailbox().is_some()
    }

    fn recognizes_copies(&self) -> bool {
        self.is_installed() || self.status().is_busy || self.finished_hellos.is_some()
    }

    fn pending_request(&self) -> Option<HelperRequest> {
        let mailbox = self.mailbox.as_ref()?;
        mailbox.pending_request().filter(|_| mailbox.session_of_lease() == Some(self.session()))
    }

    fn is_admitted(&self, token: u64) -> bool {
        self.mailbox.as_ref().is_some_and(|mailbox| mailbox.is_admitted(token))
    }

    fn switch_on(&self) {
        if self.is_armed
            && !self.is_detaching
            && let Some(ring) = self.image.recorder.rings.get(self.key)
        {
            let level_of =
                |function: u16| ring.levels.get(usize::from(function)).map(|level| level.load(SeqCst));
            self.switch_on_where(|rule| level_of(rule.function) != Some(level::OFF));
        }
    }

    fn skip_waits(&self, is_skipping: bool) {
        self.write_field(offset_of!(hook::Mailbox, threads.skips_waits), u64::from(is_skipping));
    }
}
