//! Receives the helper's requests and reports, and sends it the replies.

use perfx_common::hook::request;
use perfx_results::error::Error;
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
            request::READY if !self.is_detaching => {
                self.injection = None;
                self.start_outcome = self.report().map(|report| self.check_status(&report));
            }
            request::BLOCK => return self.record_block_verdict(first as usize, second),
            request::STACK_LOW | request::MISSED_EARLIER => self.warn(Warning::DeepRecursion),
            request::STACK_LIMIT => {
                self.send_stack_limit();
                self.reply = Some(Reply { serial: request.serial, rules: Vec::new() });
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
            ..request::READY => return self.reply_with_rules(request),
            _ => {}
        }
        FoundFunctions::default()
    }

    fn flush(&mut self) {
        let Some(mailbox) = self.claimed_mailbox() else { return };
        let registry = self.context.functions.registry.lock();
        let definitions = &registry.functions.definitions;
        if !self.is_detaching && self.sent_definitions < definitions.len() {
            mailbox.add_locations(self.image.session, definitions, self.sent_definitions);
        }
        if let Some(Reply { serial, rules }) = &self.reply {
            mailbox.answer(*serial, rules);
        }
        self.sent_definitions = definitions.len();
        self.reply = None;
    }

    fn recognizes_copies(&self) -> bool {
        self.active_mailbox().is_some() || self.status().is_busy
    }
}
