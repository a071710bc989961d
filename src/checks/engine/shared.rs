//! One read that many callers share.

use std::time::Instant;

use tokio::sync::Mutex;

pub struct SharedRead<T>(Mutex<Option<(Instant, T)>>);

impl<T> Default for SharedRead<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T: Clone> SharedRead<T> {
    /// The value of a read that began no earlier than `earliest`. Only one read runs at a time, and all who waited
    /// during it share the next.
    pub async fn not_before<E>(&self, earliest: Instant, read: impl Future<Output = Result<T, E>>) -> Result<T, E> {
        let mut last = self.0.lock().await;
        if let Some((_, value)) = last.as_ref().filter(|(started, _)| *started >= earliest) {
            return Ok(value.clone());
        }
        let started = Instant::now();
        let value = read.await?;
        *last = Some((started, value.clone()));
        Ok(value)
    }
}
