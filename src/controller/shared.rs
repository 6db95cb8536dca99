//! A value that one loop holds nearly all the time, and lends to another between two of its turns.

use tokio::sync::{Mutex, MutexGuard, Notify};

pub struct Shared<T> {
    value: Mutex<T>,
    wanted: Notify,
}

impl<T> Shared<T> {
    pub fn new(value: T) -> Self {
        Self {
            value: Mutex::new(value),
            wanted: Notify::new(),
        }
    }

    /// For one turn of the loop that holds it, which has to end once [`Self::is_wanted`] does.
    pub async fn hold(&self) -> MutexGuard<'_, T> {
        self.value.lock().await
    }

    pub async fn is_wanted(&self) {
        self.wanted.notified().await;
    }

    /// Give it back before waiting for anything else.
    pub async fn borrow(&self) -> MutexGuard<'_, T> {
        self.wanted.notify_one();
        self.value.lock().await
    }
}
