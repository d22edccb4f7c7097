//! Makes the hook engine of each process, and holds the copies of the helper library that they all share.

use std::path::Path;
use std::rc::Rc;

use perfx_common::hook::request;
use perfx_results::error::Result;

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
    image: HelperImage,
}

impl<'a> HookFactory<'a> {
    pub fn start(context: EngineContext<'a>) -> Result<Self> {
        let image = HelperImage::new();
        context.backend.kernel.scope.change(|scope| scope.session = image.session.into())?;
        Ok(Self { context, image })
    }
}

impl EngineFactory for HookFactory<'_> {
    fn attach(&self, process: Process, _: ProcessKey, runtime: Rc<Runtime>) -> Result<Box<dyn Engine + '_>> {
        Ok(Box::new(HookEngine::new(self.context, &self.image, process, runtime)?))
    }

    fn prepare_launch(&self) -> Result<Option<&Path>> {
        self.image.deliver_for_launch(&self.context.backend.kernel).map(Some)
    }

    fn decline(&self, process: &Process, request: HelperRequest) {
        // The questions from `READY` on are reports, for which no thread waits.
        if request.question < request::READY
            && let Ok(memory) = mailbox::open_memory(process)
            && let Some(mailbox) = Mailbox::find(process, &memory, |_| true)
        {
            mailbox.answer(request.serial, &[]);
        }
    }

    fn prune(&self) {
        self.image.prune();
    }
}
