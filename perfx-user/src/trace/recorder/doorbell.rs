//! Passes a helper's call for attention on to the threads that may have work to do.

use std::sync::Arc;

use tokio::sync::Notify;

/// A helper cannot say why it rings. So the session looks for requests, and the reader for events.
#[derive(Clone, Default)]
pub struct Doorbell {
    pub session: Arc<Notify>,
    pub reader: Arc<Notify>,
}

impl Doorbell {
    pub fn ring(&self) {
        self.session.notify_one();
        self.reader.notify_one();
    }
}
