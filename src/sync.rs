//! Locking that never panics.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Takes a poisoned lock as it is: none may be held across a request, or guard a value that can be
/// half-written.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
