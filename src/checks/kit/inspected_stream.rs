//! A stream whose first bytes are inspected before the client library that reads them can act on them.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

type Inspect = Box<dyn FnOnce(&[u8]) -> io::Result<()> + Send>;

pub struct InspectedStream<S> {
    pub inner: S,
    first: Vec<u8>,
    count: usize,
    inspect: Option<Inspect>,
}

impl<S> InspectedStream<S> {
    /// `inspect` gets the first `count` bytes. Its error fails the read that would have completed them.
    pub fn new(inner: S, count: usize, inspect: impl FnOnce(&[u8]) -> io::Result<()> + Send + 'static) -> Self {
        Self { inner, first: Vec::new(), count, inspect: Some(Box::new(inspect)) }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for InspectedStream<S> {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let (this, before) = (self.get_mut(), buffer.filled().len());
        ready!(Pin::new(&mut this.inner).poll_read(context, buffer))?;
        let missing = this.count - this.first.len();
        this.first.extend(buffer.filled()[before..].iter().take(missing));
        let verdict =
            this.inspect.take_if(|_| this.first.len() == this.count).map_or(Ok(()), |inspect| inspect(&this.first));
        Poll::Ready(verdict.inspect_err(|_| buffer.set_filled(before)))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for InspectedStream<S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.inner).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_shutdown(context)
    }
}
