//! Makes the hook engine of each process, and holds the copies of the helper library that they all share.

use std::path::Path;
use std::rc::Rc;

use perfx_common::hook::request;
use perfx_results::error::{Context, Result};

use super::engine::HookEngine;
use super::helper_image::HelperImage;
use super::mailbox::{self, Mailbox};
use crate::cpython::Runtime;
use crate::process::Process;
use crate::trace::backend::HelperRequest;
use crate::trace::engines::{Engine, EngineContext, EngineFactory};
use crate::trace::ids::ProcessKey;

pub struct HookFactory<'a> {
    context: EngineContext<'a>,
    image: HelperImage<'a>,
}

impl<'a> HookFactory<'a> {
    pub fn start(context: EngineContext<'a>) -> Result<Self> {
        let recorder = context.recorder.ok_or("it has no recorder").or_fail("start the hook engine")?;
        Ok(Self { context, image: HelperImage::new(recorder, context.bpf) })
    }

    /// Finds the mailbox of a helper that has this trace's lease.
    fn own_mailbox(&self, process: &Process) -> Option<Mailbox> {
        let memory = mailbox::open_memory(process).ok()?;
        Mailbox::find(process, &memory, |mailbox| {
            mailbox.session_of_lease() == Some(self.image.recorder.session)
        })
    }
}

impl EngineFactory for HookFactory<'_> {
    fn attach(
        &self,
        process: Process,
        key: ProcessKey,
        runtime: Rc<Runtime>,
    ) -> Result<Box<dyn Engine + '_>> {
        Ok(Box::new(HookEngine::new(self.context, &self.image, process, key, runtime)?))
    }

    fn prepare_launch(&self) -> Result<Option<&Path>> {
        self.image.deliver_for_launch().map(Some)
    }

    fn pending_request(&self, process: &Process) -> Option<HelperRequest> {
        self.own_mailbox(process)?.pending_request()
    }

    fn decline(&self, process: &Process, request: HelperRequest) {
        if request.question < request::FIRST_NOTIFICATION
            && let Some(mailbox) = self.own_mailbox(process)
        {
            mailbox.answer(request.serial, Some(&[]));
        }
    }

    fn prune(&self) {
        self.image.prune();
    }
}
