//! What can be asked of a new queue.

/// Options for [`Job::queue_with`](crate::Job::queue_with). By default, the queue is like any other.
#[derive(Clone, Copy, Debug, Default)]
pub struct QueueOptions {
    pub(super) own_worker: bool,
}

impl QueueOptions {
    /// The options of [`Job::queue`](crate::Job::queue).
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives the queue a worker of its own: its own lock, progress thread and completion queues, and its own queue pairs,
    /// socket or ring to each rank that it uses. Once it has used a handle, it posts and completes operations on that
    /// handle without waiting for any other thread.
    ///
    /// Its promises are those of any queue. Operations on this rank itself, and those that copy GPU memory, still go
    /// through the job's default worker.
    #[must_use]
    pub fn own_worker(self, own_worker: bool) -> Self {
        Self { own_worker }
    }
}
